package deploy

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/allot/allot/internal/testing/redistest"
)

func TestAlertsWithPromtool(t *testing.T) {
	promtool := program(t, "promtool")
	for _, line := range []string{"check rules prometheus/alerts.yml", "test rules prometheus/alerts_test.yml"} {
		if out, err := exec.CommandContext(t.Context(), promtool, strings.Fields(line)...).CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", line, err, out)
		}
	}
}

// exported returns /metrics of a gateway that has allowed, denied, leased and fallen back.
func exported(t *testing.T) string {
	redis := redistest.Mini(t)
	g := startGateway(t, redis.Addr(), "rules: [{name: api, by: [ip], limit: 10000/s}, {name: shut, match: {path: /shut}, limit: 1/day}, "+
		"{name: cold, match: {path: /cold}, limit: 10/s, adapt: {floor: 1, ceiling: 10, warm-up: {from: 50%, over: 1m}}}]")
	check := func(path string) {
		send(t, "127.0.0.1", g.addr, "GET /check", "X-Forwarded-For", "192.0.2.1", "X-Forwarded-Method", "GET", "X-Forwarded-Uri", path)
	}
	redistest.Await(t, "a lease", func() bool {
		for range 50 {
			check("/")
		}
		return strings.Contains(g.metrics(t), `"leased"`)
	})
	check("/shut")
	check("/shut")
	redis.Close()
	var metrics string
	redistest.Await(t, "fallback", func() bool {
		check("/")
		metrics = g.metrics(t)
		return strings.Contains(metrics, `"fallback"`) && strings.Contains(metrics, "\nallot_rule_peak")
	})
	return metrics
}

var (
	namePattern     = regexp.MustCompile(`\ballot_\w+`)
	selectorPattern = regexp.MustCompile(`(allot_\w+)\{([^}]*)\}`)
	matcherPattern  = regexp.MustCompile(`(\w+)(?:=|!~|=~|!=)"[^"]*"`)
	familyPattern   = regexp.MustCompile(`(?m)^# TYPE (\w+)`)
)

func TestNamesAreExported(t *testing.T) {
	metrics := exported(t)
	names := namePattern.FindAllString(metrics, -1)
	for _, path := range []string{"prometheus/alerts.yml", "prometheus/alerts_test.yml", "../docs/operations.md"} {
		text := read(t, path)
		for _, name := range namePattern.FindAllString(text, -1) {
			if !slices.Contains(names, name) {
				t.Errorf("%s names %s, which is not exported", path, name)
			}
		}
		for _, selector := range selectorPattern.FindAllStringSubmatch(text, -1) {
			for _, matcher := range matcherPattern.FindAllStringSubmatch(selector[2], -1) {
				want := matcher[0]
				switch matcher[1] {
				case "instance": // Prometheus adds it
					continue
				case "allot_fleet", "allot_rule", "allot_rules_version", "allot_rules_source": // their values follow from the user's setup
					want = matcher[1] + "="
				}
				if !regexp.MustCompile(`(?m)^` + selector[1] + `\{(.*,)?` + regexp.QuoteMeta(want)).MatchString(metrics) {
					t.Errorf("%s selects %s, but no such series has %s", path, selector[0], want)
				}
			}
		}
	}
	reference := read(t, "../docs/operations.md")
	for _, family := range familyPattern.FindAllStringSubmatch(metrics, -1) {
		if !strings.Contains(reference, "`"+family[1]+"`") {
			t.Errorf("docs/operations.md lacks %s", family[1])
		}
	}
	if strings.Contains(metrics, "192.0.2.1") {
		t.Error("a key is exported")
	}
	if t.Failed() {
		t.Log(metrics)
	}
}
