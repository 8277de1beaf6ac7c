package config

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"

	"github.com/allot/allot/internal/testing/expect"
)

var hourly = &RateLimit{RequestsPerUnit: 4, Unit: "hour"}

func descriptor(entries string) *common.RateLimitDescriptor {
	d := new(common.RateLimitDescriptor)
	for entry := range strings.FieldsSeq(entries) {
		key, value, _ := strings.Cut(entry, "=")
		d.Entries = append(d.Entries, &common.RateLimitDescriptor_Entry{Key: key, Value: value})
	}
	return d
}

func TestMatch(t *testing.T) {
	user := []Descriptor{{Key: "user", RateLimit: hourly}}
	c, err := New([]File{{Domain: "d", Descriptors: []Descriptor{
		{Key: "path", RateLimit: hourly, Descriptors: user},
		{Key: "path", Value: "/a*z", RateLimit: hourly},
		{Key: "path", Value: "/a*", RateLimit: hourly, ShareThreshold: true, Descriptors: user},
		{Key: "path", Value: "/az", RateLimit: hourly},
		{Key: "path", Value: "/free"},
		{Key: "x-*", RateLimit: hourly},
		{Key: "generic_key", RateLimit: hourly},
		{Key: "plan", ValueToMetric: true, Descriptors: []Descriptor{{Key: "user", RateLimit: hourly}, {Key: "ip", RateLimit: hourly, DetailedMetric: true}}},
	}}}, false)
	expect.NoError(t, err)
	domain, _ := c.Domain("d")
	for entries, want := range map[string]string{ // the rule's path, the counter and the metrics' detail
		"":                    "",
		"other=1":             "",
		"path=/free":          "",
		"path=/az user=ann":   "", // there is no way back to the bare key
		"plan=pro":            "",
		"path=/b user=a ip=1": "",
		"path=":               "d.path d|path=",
		"path=/b":             "d.path d|path=/b",
		"path=/az":            "d.path_/az d|path=/az",
		"path=/abz":           "d.path_/a*z d|path=/abz",
		"path=/ab":            "d.path_/a* d|path=/a*",
		"path=/ab user=ann":   "d.path_/a*.user d|path=/a*|user=ann",
		`path=|a=\`:           `d.path d|path=\|a\=\\`,
		"x-api-key=abc":       "d.x-* d|x-api-key=sha256-ungWv48Bz-pBQUDeXa4iI7AD",
		"generic_key=abc":     "d.generic_key d|generic_key=abc",
		"x-id=7":              "d.x-* d|x-id=7",
		"plan=pro user=ann":   "d.plan.user d|plan=pro|user=ann d.plan_pro.user",
		"plan=pro ip=1":       "d.plan.ip d|plan=pro|ip=1 d.plan_pro.ip_1",
	} {
		m, err := domain.Match(descriptor(entries))
		expect.NoError(t, err)
		got := ""
		if m.Rule != nil {
			got = strings.TrimSpace(m.Rule.Path + " " + m.Counter + " " + m.Detail)
		}
		expect.Equal(t, "the match of "+entries, got, want)
	}
}

func TestAPatternIsItsRegularExpression(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 1))
	word := func(letters string) (text string) {
		for range dice.IntN(6) {
			text += string(letters[dice.IntN(len(letters))])
		}
		return text
	}
	for range 5000 {
		pattern, text := word("ab*")+"*"+word("ab*"), word("ab")+word("ab")
		want := regexp.MustCompile("^" + strings.ReplaceAll(pattern, "*", ".*") + "$").MatchString(text)
		expect.Equal(t, text+" fits "+pattern, fits(text, strings.Split(pattern, "*")), want)
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	one := func(descriptors ...Descriptor) []File { return []File{{"f", "d", descriptors}} }
	deep := Descriptor{Key: "k"}
	for range MaxDepth {
		deep = Descriptor{Key: "k", Descriptors: []Descriptor{deep}}
	}
	var wide []Descriptor
	for i := range 9000 {
		wide = append(wide, Descriptor{Key: fmt.Sprint(i)})
	}
	for want, files := range map[string][]File{
		"f: the domain is missing":            {{Name: "f"}},
		"MERGE_DOMAIN_CONFIG":                 append(one(), one()...),
		`descriptor 2 under "d" has no key`:   one(Descriptor{Key: "a"}, Descriptor{Value: "v"}),
		`"d.a_v": its key and value are`:      one(Descriptor{Key: "a", Value: "v"}, Descriptor{Key: "a", Value: "v"}),
		`the unit "hours" is not`:             one(Descriptor{Key: "a", RateLimit: &RateLimit{Unit: "hours"}}),
		`the unit "unknown" is not`:           one(Descriptor{Key: "a", RateLimit: &RateLimit{Unit: "unknown"}}),
		"unlimited rate_limit cannot have":    one(Descriptor{Key: "a", RateLimit: &RateLimit{Unit: "day", Unlimited: true}}),
		"an item of replaces has no name":     one(Descriptor{Key: "a", RateLimit: &RateLimit{Unit: "day", Replaces: []string{""}}}),
		`"n" replaces itself`:                 one(Descriptor{Key: "a", RateLimit: &RateLimit{Unit: "day", Name: "n", Replaces: []string{"n"}}}),
		"share_threshold needs a value with":  one(Descriptor{Key: "a", Value: "v", ShareThreshold: true}),
		"more than 64 MiB in all":             one(Descriptor{Key: strings.Repeat("k", 8000), Descriptors: wide}),
		"nested more than 64 deep":            one(deep),
		`under "d" have more than 8192 bytes`: one(Descriptor{Key: "a", Value: strings.Repeat("v", 9000)}),
	} {
		_, err := New(files, false)
		expect.Equal(t, fmt.Sprintf("%q in %v", want, err), strings.Contains(fmt.Sprint(err), want), true)
	}
}

func TestFilesOfOneDomainMerge(t *testing.T) {
	c, err := New([]File{
		{"f", "d", []Descriptor{{Key: "a", RateLimit: hourly, ShadowMode: true}}},
		{"g", "d", []Descriptor{{Key: "b", Value: "x\ny", RateLimit: &RateLimit{Unlimited: true}}}},
	}, true)
	expect.NoError(t, err)
	expect.Equal(t, "rules", fmt.Sprint(c.Rules()), "[d.a: unit=HOUR requests_per_unit=4, shadow_mode: true, quota_mode: false"+
		" d.b_x\uFFFDy: unit=UNKNOWN requests_per_unit=0, shadow_mode: false, quota_mode: false]")
}
