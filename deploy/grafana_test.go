package deploy

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/allot/allot/internal/testing/expect"
)

// query is one of the dashboard's, with values in place of Grafana's variables.
type query struct {
	Expr   string
	Legend string `json:"legendFormat"`
}

var (
	labelValuesPattern = regexp.MustCompile(`^label_values\((.*), (\w+)\)$`)
	groupingPattern    = regexp.MustCompile(`\b(?:by|without|on|ignoring) \(([^)]*)\)`)
	legendPattern      = regexp.MustCompile(`\{\{(\w+)\}\}`)
	seriesPattern      = regexp.MustCompile(`(?m)^(allot_\w+)\{(.*)\} \S+$`)
)

// dashboardQueries returns the queries of the panels, and those behind the variables.
func dashboardQueries(t *testing.T) (queries []query) {
	variables := strings.NewReplacer("$fleet", "allot", "$rule", ".*", "$__rate_interval", "5m")
	var dashboard struct {
		Panels []struct {
			Type, Title string
			Targets     []query
		}
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	expect.NoError(t, json.Unmarshal([]byte(variables.Replace(read(t, "grafana/allot.json"))), &dashboard))
	for _, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 && panel.Type != "row" {
			t.Errorf("the panel %q has no query", panel.Title)
		}
		queries = append(queries, panel.Targets...)
	}
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			expr := labelValuesPattern.ReplaceAllString(variable.Query, "count by ($2) ($1)")
			queries = append(queries, query{Expr: expr})
		}
	}
	return queries
}

// labels returns those that the query selects or groups by, or that its legend shows.
func (q query) labels() (labels []string) {
	for _, match := range slices.Concat(matcherPattern.FindAllStringSubmatch(q.Expr, -1),
		groupingPattern.FindAllStringSubmatch(q.Expr, -1), legendPattern.FindAllStringSubmatch(q.Legend, -1)) {
		labels = append(labels, strings.Split(match[1], ", ")...)
	}
	return labels
}

func TestDashboard(t *testing.T) {
	queries, series := dashboardQueries(t), seriesPattern.FindAllStringSubmatch(exported(t), -1)
	for _, s := range series {
		s[2] += `,instance="a"` // as Prometheus adds it
	}

	t.Run("each metric is exported, with each label", func(t *testing.T) {
		for _, q := range queries {
			for _, metric := range namePattern.FindAllString(q.Expr, -1) {
				if slices.Contains(q.labels(), metric) {
					continue
				}
				for _, label := range q.labels() {
					has := func(s []string) bool { return s[1] == metric && strings.Contains(","+s[2], ","+label+"=") }
					if !slices.ContainsFunc(series, has) {
						t.Errorf("no series of %s has the label %s, for %s", metric, label, q.Expr)
					}
				}
			}
		}
	})

	t.Run("each query parses, and finds something among the exported series", func(t *testing.T) {
		promtool, dir := program(t, "promtool"), t.TempDir()
		var test strings.Builder
		test.WriteString("tests:\n- interval: 1m\n  input_series:\n")
		for _, s := range series {
			values := "100+100x10"
			if s[1] == "allot_rule_period_seconds" {
				values = "1x10"
			}
			fmt.Fprintf(&test, "  - {series: %q, values: %s}\n", s[1]+"{"+s[2]+"}", values)
		}
		test.WriteString("  promql_expr_test:\n")
		for _, q := range queries {
			fmt.Fprintf(&test, "  - {expr: %q, eval_time: 10m, exp_samples: [{value: 1}]}\n", "group("+q.Expr+")")
		}
		write(t, dir, "test.yml", test.String())
		if out, err := exec.CommandContext(t.Context(), promtool, "test", "rules", dir+"/test.yml").CombinedOutput(); err != nil {
			t.Errorf("promtool: %v\n%s", err, out)
		}
	})
}
