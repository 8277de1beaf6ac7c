package source

import (
	"bytes"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/allot/allot/envoy/internal/config"
	"github.com/allot/allot/internal/testing/expect"
)

// summary has each rule, as in "shop.user=5/HOUR shadow; shop.plan_free=0/DAY".
func summary(c *config.Config) string {
	var rules []string
	for _, r := range c.Rules() {
		text := fmt.Sprintf("%s=%d/%s", r.Path, r.Limit.GetRequestsPerUnit(), r.Limit.GetUnit())
		note := func(applies bool, what string) {
			if applies {
				text += " " + what
			}
		}
		note(r.Unlimited, "unlimited")
		note(r.ShadowMode, "shadow")
		note(r.QuotaMode, "quota")
		note(r.Limit.GetName() != "", "name:"+r.Limit.GetName())
		note(len(r.Replaces) > 0, fmt.Sprint("replaces:", r.Replaces))
		note(r.Metadata != nil, fmt.Sprint(r.Metadata.AsMap()))
		rules = append(rules, text)
	}
	return strings.Join(rules, "; ")
}

func parseOne(text string) (c *config.Config, warnings string, err error) {
	var log bytes.Buffer
	c, err = parseAll([]textFile{{"f.yaml", text}}, false, slog.New(slog.NewTextHandler(&log, nil)))
	return c, log.String(), err
}

func expectContains(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %q, want it to contain %q", got, want)
	}
}

const (
	head   = "domain: d\ndescriptors:\n"
	hourly = "rate_limit: {unit: hour, requests_per_unit: 5}"
)

var validFiles = []struct{ name, text, want, warning string }{
	{"no descriptors", "domain: d", "", ""},
	{"JSON", `{"domain": "d", "descriptors": [{"key": "k", "rate_limit": {"unit": "Day"}}]}`, "d.k=0/DAY", ""},
	{"nested", head + "- key: a\n  value: b\n  descriptors:\n  - key: c\n    " + hourly, "d.a_b.c=5/HOUR", ""},
	{"leading zero", head + "- {key: k, value: 010, " + hourly + "}", "d.k_010=5/HOUR", ""},
	{"yes", head + "- {key: on, value: yes, " + hourly + "}", "d.on_yes=5/HOUR", ""},
	{"True", head + "- {key: k, value: True, " + hourly + "}", "d.k_True=5/HOUR", ""},
	{"fraction", head + "- {key: k, value: 1.0, " + hourly + "}", "d.k_1.0=5/HOUR", ""},
	{"date", head + "- {key: k, value: 2026-01-02, " + hourly + "}", "d.k_2026-01-02=5/HOUR", ""},
	{"quoted null", head + "- {key: k, value: 'null', " + hourly + "}", "d.k_null=5/HOUR", ""},
	{"flags", head + "- {key: k, shadow_mode: yes, quota_mode: On, " + hourly + "}", "d.k=5/HOUR shadow quota", ""},
	{"flags off", head + "- {key: k, shadow_mode: n, quota_mode: OFF, " + hourly + "}", "d.k=5/HOUR", ""},
	{"nulls", head + "- {key: k, value: ~, shadow_mode: , metadata: null, descriptors: , rate_limit: {unit: day, requests_per_unit: , replaces: }}\n- {key: l, rate_limit: }", "d.k=0/DAY", ""},
	{"unlimited", head + "- {key: k, rate_limit: {unlimited: true}}", "d.k=0/UNKNOWN unlimited", ""},
	{"replaces", head + "- {key: k, rate_limit: {unit: week, name: a, replaces: [{name: b}, {name: 7}]}}", "d.k=0/WEEK name:a replaces:[b 7]", ""},
	{"largest count", head + "- {key: k, rate_limit: {unit: year, requests_per_unit: 4_294_967_295}}", "d.k=4294967295/YEAR", ""},
	{"octal count", head + "- {key: k, rate_limit: {unit: day, requests_per_unit: 010}}", "d.k=8/DAY", "so means 8"},
	{"alias", head + "- {key: a, rate_limit: &l {unit: day}}\n- {key: b, rate_limit: *l}", "d.a=0/DAY; d.b=0/DAY", ""},
	{"merge", head + "- &a {key: a, " + hourly + "}\n- {<<: *a, key: b, rate_limit: {unit: day}}", "d.a=5/HOUR; d.b=5/DAY", ""},
	{"merge of a list", head + "- {<<: [{key: a}, {key: b, " + hourly + "}]}", "d.a=5/HOUR", ""},
	{"merge last", head + "- {key: a, <<: {key: b, " + hourly + "}}", "d.b=5/HOUR", "put the << first"},
	{"repeated field", head + "- key: a\n  key: b\n  " + hourly, "d.b=5/HOUR", "again on line 4"},
	{"overridden mistake", head + "- {key: a, rate_limit: {typo: 1}, " + hourly + "}", "d.a=5/HOUR", "again"},
	{"misplaced field", head + "- key: k\n  rate_limit:\n    unit: day\n    shadow_mode: true", "d.k=0/DAY", `line=6 cause="\"shadow_mode\" has no effect in rate_limit`},
	{"anchors at the top", "metadata: {any: &l {unit: day}}\n" + head + "- {key: k, rate_limit: *l}", "d.k=0/DAY", "no effect at the top"},
	{"document markers", "---\n" + head + "- {key: k, " + hourly + "}\n---\n", "d.k=5/HOUR", ""},
	{"second document", "domain: d\n---\n" + head + "- {key: k, " + hourly + "}", "", "only the first"},
	{"broken second document", "# rules\n---\ndomain: d\n---\n@ a: b: c", "", "only the first"},
	{"tabs in blank lines and comments", "domain: d\t# one\n# two\t\ndescriptors:\t\n", "", ""},
	{"indented first line", " " + head + "- {key: k, " + hourly + "}", "", "indented too far"},
	{"tagged boolean", head + "- {key: !!bool yes, " + hourly + "}", "d.yes=5/HOUR", ""},
}

func TestValidFiles(t *testing.T) {
	for _, c := range validFiles {
		t.Run(c.name, func(t *testing.T) {
			got, warnings, err := parseOne(c.text)
			expect.NoError(t, err)
			expect.Equal(t, "rules", summary(got), c.want)
			expect.Equal(t, "warned", warnings != "", c.warning != "")
			expectContains(t, warnings, c.warning)
		})
	}
}

var invalidFiles = []struct{ name, text, want string }{
	{"empty", "", "the file is empty"},
	{"only a comment", "# to do\n", "the file is empty"},
	{"no domain", "descriptors: []", "the domain is missing"},
	{"not a mapping", "- domain: d", "line 1: the file must be a mapping"},
	{"tab", head + "\t- key: k", "line 3: found character that cannot start any token; indent with spaces"},
	{"bare star", head + "- key: k\n  value: *", "quote a value that starts with *"},
	{"pattern taken for an alias", head + "- key: k\n  value: *suffix", "line 4: unknown anchor 'suffix'"},
	{"unknown field", head + "- key: k\n  ratelimit: {}", `line 4: unknown field "ratelimit"`},
	{"upper case", "Domain: d", `line 1: unknown field "Domain"`},
	{"unknown in a misplaced field", "domain: d\nrate_limit: {units: day}", `line 2: unknown field "units"`},
	{"number as a field", "domain: d\n0.5: x", `line 2: unknown field "0.5"`},
	{"list as a field", "domain: d\n[a]: x", "line 2: a key must be a name"},
	{"text as an item", head + "- k", "line 3: an item of a list must be a mapping"},
	{"empty item", head + "-\n- key: k", "line 3: an item of a list must be a mapping"},
	{"no dash", head + "  key: k", "line 2: descriptors must be a list"},
	{"mapping as text", head + "- key: {name: k}", "line 3: key must be text, not a mapping"},
	{"number as a limit", head + "- key: k\n  rate_limit: 5", `line 4: there must be a mapping in rate_limit, not "5"`},
	{"quoted flag", head + "- {key: k, shadow_mode: 'yes'}", "line 3: shadow_mode must be true or false, not the quoted text"},
	{"number as a flag", head + "- {key: k, shadow_mode: 1}", "line 3: shadow_mode must be true or false"},
	{"quoted count", head + "- {key: k, rate_limit: {unit: day, requests_per_unit: '5'}}", "line 3: requests_per_unit must be a whole number"},
	{"negative count", head + "- {key: k, rate_limit: {unit: day, requests_per_unit: -1}}", "must be a whole number"},
	{"huge count", head + "- {key: k, rate_limit: {unit: day, requests_per_unit: 4294967296}}", "must be a whole number"},
	{"fractional count", head + "- {key: k, rate_limit: {unit: day, requests_per_unit: 1.5}}", "must be a whole number"},
	{"unit", head + "- {key: k, rate_limit: {unit: hours}}", `line 3: descriptor "d.k": the unit "hours"`},
	{"merge of text", head + "- {<<: k}", "line 3: << must be a mapping"},
	{"metadata as a list", head + "- {key: k, metadata: [a]}", "line 3: metadata must be a mapping"},
	{"binary metadata", head + "- {key: k, metadata: {a: !!binary /w==}}", "line 3: metadata:"},
	{"anchor in itself", "domain: d\ndescriptors: &a\n- {key: k, descriptors: *a}", "line 3: it is nested more than 256 deep, or an anchor contains itself"},
}

func TestInvalidFiles(t *testing.T) {
	for _, c := range invalidFiles {
		t.Run(c.name, func(t *testing.T) {
			_, _, err := parseOne(c.text)
			expectContains(t, fmt.Sprint(err), "f.yaml: ")
			expectContains(t, fmt.Sprint(err), c.want)
		})
	}
}

func TestMetadata(t *testing.T) {
	c, _, err := parseOne(head + "- key: k\n  " + hourly + `
  <<: {metadata: {kept: 1, replaced: 1}}
  metadata:
    replaced: 2
    on: [yes, "yes", 010, 1.5, ~, 2026-01-02]
    nested: {on: x, <<: {deep: [{a: b}]}}`)
	expect.NoError(t, err)
	got, err := c.Rules()[0].Metadata.MarshalJSON()
	expect.NoError(t, err)
	expect.Equal(t, "metadata", strings.ReplaceAll(string(got), " ", ""),
		`{"kept":1,"nested":{"deep":[{"a":"b"}],"true":"x"},"on":[true,"yes",8,1.5,null,"2026-01-02"],"replaced":2}`)
}

func TestFlagsThatShapeAMatch(t *testing.T) {
	p := parser{values: maxValues}
	file, err := p.parse(textFile{text: head + "- {detailed_metric: y}\n- {value_to_metric: y}\n- {share_threshold: y}"})
	expect.NoError(t, err)
	for i, d := range file.Descriptors {
		expect.Equal(t, "flags", [3]bool{d.DetailedMetric, d.ValueToMetric, d.ShareThreshold}, [3]bool{i == 0, i == 1, i == 2})
	}
}

func TestEncodingsAndLineEnds(t *testing.T) {
	const clean = head + "- key: café\n  " + hourly + "\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	expect.NoError(t, err)
	for _, text := range []string{"\ufeff" + clean, "\ufeff# rules\n---\n" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), utf16} {
		c, _, err := parseOne(text)
		expect.NoError(t, err)
		expect.Equal(t, "rules", summary(c), "d.café=5/HOUR")
	}
}

func TestOversizedFilesAreRefusedInLittleMemory(t *testing.T) {
	// doubling gives each of 40 anchors two uses of the last.
	doubling := func(format string) string {
		text := "domain: d\nmetadata:\n  a0: &a0 {a: b}\n"
		for i := 1; i < 40; i++ {
			text += fmt.Sprintf("  a%d: &a%[1]d "+format+"\n", i, i-1)
		}
		return text
	}
	for name, c := range map[string]struct{ text, want string }{
		"aliases":   {doubling("[*a%[2]d, *a%[2]d]"), "more than 1000000 values"},
		"merges":    {doubling("{<<: [*a%[2]d, *a%[2]d]}"), "more than 1000000 values"},
		"long text": {"name: &a " + strings.Repeat("x", 1<<20) + "\nmetadata: [" + strings.Repeat("*a,", 200) + "]", "more than 1000000 values"},
		"items":     {"metadata: [" + strings.Repeat("a,", 2_000_000) + "]", "more than 300000 fields and items"},
		"nesting":   {"metadata: " + strings.Repeat("[", 300) + strings.Repeat("]", 300), "nested more than 256 deep"},
		"brackets":  {strings.Repeat("[", 100_000), "max depth"},
	} {
		t.Run(name, func(t *testing.T) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, _, err := parseOne(c.text)
			runtime.ReadMemStats(&after)
			expectContains(t, fmt.Sprint(err), c.want)
			expect.Between(t, "bytes allocated", after.TotalAlloc-before.TotalAlloc, 0, 32<<20)
		})
	}
}

func TestRealSizesAreWithinTheLimits(t *testing.T) {
	var text strings.Builder
	text.WriteString(head)
	for i := 0; text.Len() < 1<<20; i++ { // a full ConfigMap
		fmt.Fprintf(&text, "- {key: k, value: %d, %s}\n", i, hourly)
	}
	_, _, err := parseOne(text.String())
	expect.NoError(t, err)

	_, _, err = parseOne("domain: d\ndescriptors: " + strings.Repeat("[{key: k, descriptors: ", config.MaxDepth) + strings.Repeat("}]", config.MaxDepth))
	expect.NoError(t, err)
}

func TestWarningsAreBounded(t *testing.T) {
	_, warnings, err := parseOne("domain: d\n" + strings.Repeat("unit: day\n", 100))
	expect.NoError(t, err)
	expect.Equal(t, "warnings", strings.Count(warnings, "\n"), maxWarnings)
}

func FuzzParse(f *testing.F) {
	for _, c := range validFiles {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, _, err := parseOne(text); err != nil {
			expectContains(t, err.Error(), "f.yaml: ")
		}
	})
}
