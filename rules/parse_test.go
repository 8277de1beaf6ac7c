package rules_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/rules"
)

func TestEveryField(t *testing.T) {
	c, err := rules.ReadFile("testdata/full.yaml")
	expect.NoError(t, err)
	var got []string
	for _, r := range c.Rules {
		got = append(got, r.Limit.String())
	}
	expect.Equal(t, "limits", strings.Join(got, "\n"), `TokenBucket 50000 per 1s, burst 100000
SlidingWindow 5 per 15m0s
TokenBucket 100 per 1m0s, burst 100
Calendar 1000000 per month in Europe/Berlin
Quota 500 until 2099-11-29T09:00:00Z
Distinct 3 per 24h0m0s
approximate Distinct 100000 per 1h0m0s
Concurrency 2
Cooldown 1m0s
LeakyBucket 10 per 1s, queue 10
FixedWindow 10 per 1h0m0s`)
	expect.Equal(t, "options", len(c.Rules[0].Options), 2)
	expect.Equal(t, "ban", fmt.Sprint(*c.Rules[1].Ban), "{10 1m0s [1m0s 1h0m0s 24h0m0s] 168h0m0s}")
	expect.Equal(t, "override", c.Rules[2].Overrides[0].Limit, allot.TokenBucket(1000, time.Minute).WithBurst(50))
	expect.Equal(t, "costs", fmt.Sprint(c.Rules[2].Cost, c.Rules[3].CostFrom), "2tokens")
	expect.Equal(t, "lists", fmt.Sprint(c.IPv6Prefix, c.Allow, c.Deny), "56 [map[ip:[10.0.0.0/8 ::1]] map[path:[/healthz]]] [map[header:user-agent:[BadBot]]]")
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "rules:\n  - name: a\n    kind: fixed-window\n    by: [ip]\n    limit: 2/hour\n"
	wide := []byte{0xff, 0xfe}
	for _, c := range []byte(clean) {
		wide = append(wide, c, 0)
	}
	for name, text := range map[string]string{
		"BOM": "\ufeff" + clean, "CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "UTF-16": string(wide),
		"markers": "# title\n\n---\n" + clean + "---\n", "no last newline": strings.TrimSpace(clean),
		"case":  "Rules:\n  - Name: a\n    KIND: FixedWindow\n    By: IP\n    Limit: 2 per Hour\n",
		"JSON":  `{"rules": [{"name": "a", "kind": "fixed_window", "by": ["ip"], "limit": "2/h"}]}`,
		"merge": "rules:\n  - <<: &base {kind: fixed-window, by: [ip], limit: 9/s}\n    name: a\n    limit: 2/h\n",
	} {
		r := parse(t, text).Rules[0]
		expect.Equal(t, name, fmt.Sprint(r.Name, r.By, r.Limit), "a[ip] FixedWindow 2 per 1h0m0s")
	}
	for _, until := range []string{"2099-01-02 03:00", "2099/1/2 3:00:00", "2099-01-02T03:00:00Z", "2099-01-02 04:00 +01:00", "2099-01-02 03:00 UTC"} {
		expect.Equal(t, until, parse(t, "rules: [{name: a, kind: quota, limit: 1, until: '"+until+"'}]").Rules[0].Limit.String(), "Quota 1 until 2099-01-02T03:00:00Z")
	}
}

func TestErrorsNameTheFileLineAndRule(t *testing.T) {
	const start = "rules:\n  - name: a\n    limit: 5/s\n"
	for text, want := range map[string]string{
		"":                                   "rules.yaml: the file is empty",
		"rules:\n":                           `rules.yaml:1: "rules" is empty`,
		"allow: [{ip: '::1'}]":               `no "rules"`,
		"- a":                                "rules.yaml:1: the file must be a mapping",
		"rules: [":                           "rules.yaml:1: not valid YAML",
		"rules: [a]":                         "a rule must be a mapping",
		"rules: [{}]":                        "rules.yaml:1: ",
		"rules: [{limit: 1/s}]":              "it needs a name",
		"rules: [{name: a}]":                 `rules.yaml:1: rule "a": "limit" is missing`,
		"rules: [{name: a, limit: 5}]":       "want a count and a period",
		"rules: [{name: a, limit: 5/month}]": "kind: calendar",
		"rules: &r [{<<: *r}]":               "nested more than",
		"rules: []\nallow: [{}]":             "rules.yaml:2: an empty entry",
		"rules: []\n---\nrules: []":          "rules.yaml:3: a second YAML document",
		"rules: [{name: a, limit: 9999999999999/s}]":                     `rules.yaml:1: rule "a": bad TokenBucket: n`,
		"rules: [{name: a, kind: quota, limit: 1, until: 01/02/2030}]":   "year first",
		"rules: [{name: a, kind: calendar, limit: 1/d, zone: Mars/One}]": "unknown time zone",
		start + "    brust: 5":                    `rules.yaml:4: rule "a": unknown field "brust"`,
		start + "    Limit: 6/s":                  `rules.yaml:4: "Limit" is given twice`,
		start + "  - {name: a, limit: 1/s}":       `rules.yaml:4: rule "a": the name is also used at rules.yaml:2`,
		start + "    kind: bucket":                `rules.yaml:4: rule "a": kind: "bucket" is not one of`,
		start + "    burst: 0":                    `rules.yaml:4: rule "a": burst`,
		start + "    cost: 6":                     `rules.yaml:2: rule "a": a cost of 6 can never pass`,
		start + "    cost: -1":                    "above 0",
		start + "    by: ip, user":                `rules.yaml:4: rule "a": by: "ip, user" is not the name`,
		start + "    by:":                         "by has no value",
		start + "    match:":                      "match must be a mapping",
		start + "    match: {ip: 10.0.0.0/33}":    "not an address or a network",
		start + "    match: {path: login}":        "must start with /",
		start + "    match: {path: /api**}":       "whole segment",
		start + "    match: {method: GET POST}":   "as a list",
		start + "    match: {user: []}":           "select nothing",
		start + "    match: {path: /files/}":      "routers differ",
		start + "    ban: {after: 1/s, for: 1m}":  "lock everyone out",
		start + "    kind: distinct":              `needs "of"`,
		start + "    zone: UTC":                   "kind: calendar",
		start + "    overrides: [{limit: 1/s}]":   "override 1: an empty match",
		start + "    ban: {after: 1/s}":           `needs "after"`,
		start + "    lease: no\n    overdraft: 1": "contradict",
		strings.Repeat("#", 5<<20):                "larger than 4 MiB",
		"allow: [&a {u: [" + strings.Repeat("x,", 5000) + "]}" + strings.Repeat(", *a", 5000) + "]\nrules: []": "more than 200000 values",
	} {
		if _, err := rules.Parse("rules.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.70q: got %v, want %q", text, err, want)
		}
	}
}

func TestSchema(t *testing.T) {
	schema, err := jsonschema.NewCompiler().Compile("schema.json")
	expect.NoError(t, err)
	valid := func(text []byte) error {
		var document any
		expect.NoError(t, yaml.Unmarshal(text, &document))
		asJSON, err := json.Marshal(document)
		expect.NoError(t, err)
		document, err = jsonschema.UnmarshalJSON(strings.NewReader(string(asJSON)))
		expect.NoError(t, err)
		return schema.Validate(document)
	}
	full, err := os.ReadFile("testdata/full.yaml")
	expect.NoError(t, err)
	expect.NoError(t, valid(full))
	expect.NoError(t, valid([]byte(termsFile(t))))
	for _, bad := range []string{"rules: [{name: a, limit: 1/s, brust: 5}]", "rules: [{name: a}]", "rules: [{name: a, limit: 1/s, kind: x}]"} {
		expect.Equal(t, bad+" is refused", valid([]byte(bad)) != nil, true)
	}

	// The parser lists the fields that it knows.
	_, err = rules.Parse("", []byte("rules: [{name: a, limit: 1/s, x: 1}]"))
	_, known, _ := strings.Cut(err.Error(), "one of ")
	inSchema := schema.Properties["rules"].Items.(*jsonschema.Schema).Ref.Properties
	expect.Equal(t, "fields in the schema", len(inSchema), strings.Count(known, ",")+1)
	for field := range strings.SplitSeq(known, ", ") {
		expect.Equal(t, field+" is in the schema", inSchema[field] != nil, true)
	}
}

func FuzzParse(f *testing.F) {
	full, err := os.ReadFile("testdata/full.yaml")
	expect.NoError(f, err)
	f.Add(full)
	f.Add([]byte("rules: [&a {name: a, limit: 1/s}, {<<: *a, name: b}]"))
	f.Fuzz(func(t *testing.T, text []byte) {
		if c, err := rules.Parse("f", text); err == nil {
			_, err = rules.New(localLimiter(t), c)
			expect.NoError(t, err)
		}
	})
}

func TestAProgramCanRefuseAttributes(t *testing.T) {
	c, err := rules.ReadFile("testdata/full.yaml")
	expect.NoError(t, err)
	expect.Equal(t, "attributes", strings.Join(c.Attributes(), " "), "header:user-agent host ip method path plan product query:Phone tokens user")

	errUnknown := errors.New("unknown")
	onlyUser := rules.WithAttributeCheck(func(name string) error {
		if name != "user" {
			return errUnknown
		}
		return nil
	})
	by := func(name string) *rules.Config {
		return &rules.Config{Rules: []rules.Rule{{Name: "r", By: []string{name}, Limit: allot.Unlimited()}}}
	}
	s, err := rules.New(localLimiter(t), by("User"), onlyUser)
	expect.NoError(t, err)
	expect.Equal(t, "refused", errors.Is(s.Load(by("usr")), errUnknown), true)
	expect.Equal(t, "the rules afterwards", meets(s, "user=ann"), "r:ann")
}
