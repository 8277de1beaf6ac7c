package rate_test

import (
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/rate"
)

func TestParse(t *testing.T) {
	tests := map[string]rate.Rate{
		"100/s":               {N: 100, Per: time.Second},
		"100/min":             {N: 100, Per: time.Minute},
		"2 per Hour":          {N: 2, Per: time.Hour},
		"5/15m":               {N: 5, Per: 15 * time.Minute},
		" 5 / 15  minutes ":   {N: 5, Per: 15 * time.Minute},
		"0/day":               {N: 0, Per: rate.Day},
		"1 every 2 weeks":     {N: 1, Per: 2 * rate.Week},
		"50,000/sec":          {N: 50_000, Per: time.Second},
		"1_000_000/250ms":     {N: 1_000_000, Per: 250 * time.Millisecond},
		"1\u00a0000/h":        {N: 1000, Per: time.Hour},
		"10r/s":               {N: 10, Per: time.Second},
		"10 requests per day": {N: 10, Per: rate.Day},
		"3/1h 30m":            {N: 3, Per: 90 * time.Minute},
		"3/1.5s":              {N: 3, Per: 1500 * time.Millisecond},
		"3/100us":             {N: 3, Per: 100 * time.Microsecond},
		"1000 per Month":      {N: 1000, Monthly: true},
	}
	for text, want := range tests {
		if got, err := rate.Parse(text); err != nil || got != want {
			t.Errorf("Parse(%q) = %+v, %v; want %+v", text, got, err, want)
		}
		if got, err := rate.Parse(want.String()); err != nil || got != want {
			t.Errorf("Parse(%q) = %+v, %v; want String to round-trip", want, got, err)
		}
	}
}

func TestParseNamesTheFault(t *testing.T) {
	tests := map[string]string{
		"":                       "a count and a period",
		"100":                    "a count and a period",
		"/s":                     "a count and a period",
		"-1/s":                   `count "-1"`,
		"0.5/s":                  `count "0.5"`,
		"1,5/s":                  `count "1,5"`,
		"0,500/s":                `count "0,500"`,
		"1.000/s":                `count "1.000"`,
		"99999999999999999999/s": "too large",
		"1/0s":                   `period "0s"`,
		"1/-5s":                  `period "-5s"`,
		"1/60":                   `period "60"`,
		"1/fortnight":            `period "fortnight"`,
		"1/2 months":             `period "2 months"`,
		"1/99999999 weeks":       `period "99999999 weeks"`,
	}
	for text, want := range tests {
		if _, err := rate.Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q): error %v, want one with %s", text, err, want)
		}
	}
}
