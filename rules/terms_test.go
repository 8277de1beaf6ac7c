package rules_test

import (
	"os"
	"strings"
	"testing"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
	"github.com/allot/allot/rules"
)

func termsFile(t *testing.T) string {
	text, err := os.ReadFile("testdata/terms.yaml")
	expect.NoError(t, err)
	return string(text)
}

func TestAnchorsComeFromTheFileOrTheRequest(t *testing.T) {
	const monthly, weekly = "Calendar 2 per month in Europe/Berlin", "Calendar 100 per week in UTC"
	const sunday = weekly + ", from Sunday at 00:00:00"
	s := load(t, localLimiter(t), termsFile(t))
	for text, want := range map[string][2]string{
		"":                                    {monthly, sunday},
		"billing-anchor=2025-07-15":           {monthly + ", from day 15 at 00:00:00", sunday},
		"billing-anchor=2025/7/15":            {monthly + ", from day 15 at 00:00:00", sunday},
		"billing-anchor=31":                   {monthly + ", from day 31 at 00:00:00", sunday},
		"billing-anchor=2025-07-15T22:30:00Z": {monthly + ", from day 16 at 00:30:00", sunday},
		"billing-anchor=1894699800":           {monthly + ", from day 15 at 10:30:00", sunday},
		"billing-anchor=9 plan=pro":           {"Calendar 5 per month in Europe/Berlin, from day 9 at 00:00:00", "Calendar 200 per week in UTC, from Sunday at 00:00:00"},
		"billing-anchor=x plan=staff":         {"Unlimited", sunday},
		"billing-anchor=9 account=acme":       {monthly + ", from day 31 at 09:00:00", weekly},
		"week-start=2030-01-02 account=acme":  {monthly + ", from day 31 at 09:00:00", weekly + ", from Wednesday at 00:00:00"},
	} {
		hits, _, err := s.Explain(request(text))
		expect.NoError(t, err)
		expect.Equal(t, text, [2]string{hits[0].Rule.Limit().String(), hits[1].Rule.Limit().String()}, want)
	}
}

func TestUsageCarriesOverWithinABillingPeriod(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		s := load(t, b.Node().Limiter, termsFile(t))
		expect.Equal(t, "allowed", passes(t, s, 4, "account=a billing-anchor=15"), 2)
		expect.Equal(t, "under another reading of the path", passes(t, s, 9, "account=a billing-anchor=2030-03-15 plan=pro path=/a%2Fb"), 3)
		expect.Equal(t, "hours to wait", allow(t, s, "account=a billing-anchor=15").RetryAfter.Round(3600e9).Hours(), 14*24-1)
	})
}

func TestChecksGetTheirTenantPriorityAndWeight(t *testing.T) {
	type terms struct {
		tenant   string
		priority int
		weight   int64
		count    int64
	}
	c := parse(t, termsFile(t))
	expect.Equal(t, "attributes", strings.Join(c.Attributes(), " "), "account billing-anchor job-priority path plan seats week-start")
	s := load(t, localLimiter(t), termsFile(t))
	for text, want := range map[string]terms{
		"":                                       {count: 1000},
		"account=a job-priority=7 seats=20":      {"a", 7, 20, 1000},
		"account=a job-priority=-2 plan=pro":     {"a", -2, 3, 1000},
		"account=b job-priority=7 path=/batch/1": {"b", -1, 0, 500},
	} {
		hits, _, err := s.Explain(request(text))
		expect.NoError(t, err)
		h := hits[2]
		count, _ := h.Rule.Limit().Rate()
		expect.Equal(t, text, terms{h.Tenant, h.Priority, h.Weight, count}, want)
	}
}

func TestBadTermsInARequestAreItsFault(t *testing.T) {
	s := load(t, localLimiter(t), termsFile(t))
	for _, text := range []string{
		"billing-anchor=32", "billing-anchor=01/02/2030", "billing-anchor=20300115", "billing-anchor=1894699800000", "billing-anchor=2030-02-30",
		"week-start=15 account=acme", "job-priority=high", "job-priority=1.5", "seats=0", "seats=many", "seats=1000000000001",
	} {
		_, err := s.Allow(ctx, request(text))
		expect.ErrorIs(t, err, rules.ErrAttribute)
		name, _, _ := strings.Cut(text, "=")
		expect.Equal(t, text+" is named", err != nil && strings.Contains(err.Error(), name), true)
	}
	shadow := load(t, localLimiter(t), "rules: [{name: r, kind: calendar, limit: 1/day, from: day, priority: p, shadow: true}]")
	expect.Equal(t, "under a shadow rule", passes(t, shadow, 1, "day=x")+passes(t, shadow, 1, "p=x"), 2)
}

func TestBadTermsInAFileAreNamed(t *testing.T) {
	for fields, want := range map[string]string{
		"limit: 1/s, from: 2030-01-15":                           `from: it needs "kind: calendar"`,
		"limit: 1/s, overrides: [{match: {a: b}, from: day}]":    `from: it needs "kind: calendar"`,
		"kind: calendar, limit: 1/month, from: 15.01.2030":       `from: "15.01.2030" must be a date such as`,
		"kind: calendar, limit: 1/month, from: 15th":             `from: "15th" must be a date such as`,
		"kind: calendar, limit: 1/week, from: 15":                "for a monthly limit a day from 1 to 31",
		"kind: calendar, limit: 1/week, from: Sunday":            `from: "Sunday" must be a date such as`,
		"kind: calendar, limit: 1/week, from: ''":                `from: "" is not the name of an attribute`,
		"limit: 1/s, priority: high":                             `priority: "high" must be a whole number`,
		"limit: 1/s, priority: 0.5":                              `priority: "0.5" must be a whole number`,
		"limit: 1/s, tenant: user, weight: 0":                    `weight: "0" must be a whole number from 1 to 10^12`,
		"limit: 1/s, tenant: user, weight: 1000000000001":        `weight: "1000000000001" must be a whole number from 1 to 10^12`,
		"limit: 1/s, weight: 2":                                  `a weight needs "tenant"`,
		"limit: 1/s, overrides: [{match: {a: b}, weight: 2}]":    `override 1: a weight needs "tenant"`,
		"limit: 1/s, overrides: [{match: {a: b}}]":               `"limit" is missing`,
		"limit: 1/s, overrides: [{match: {a: b}, tenant: user}]": `unknown field "tenant"`,
	} {
		if _, err := rules.Parse("f", []byte("rules: [{name: r, "+fields+"}]")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", fields, err, want)
		}
	}
}

func TestAWeightMayBeAsLargeAsInACheck(t *testing.T) {
	for _, weight := range []string{"1000000000000", "seats"} {
		s := load(t, localLimiter(t), "rules: [{name: r, limit: 1/s, tenant: user, weight: "+weight+"}]")
		expect.Equal(t, "allowed with the weight "+weight, passes(t, s, 1, "user=a seats=1000000000000"), 1)
	}
	c := parse(t, "rules: [{name: r, limit: 1/s, tenant: user}]")
	c.Rules[0].Terms.Weight = 1e12 + 1
	if _, err := rules.New(localLimiter(t), c); err == nil || !strings.Contains(err.Error(), "10^12") {
		t.Errorf("a larger one in a Config: got %v", err)
	}
}
