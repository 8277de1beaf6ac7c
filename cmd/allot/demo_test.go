package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/allot/allot/internal/testing/redistest"
)

func TestDemoPrintsOneChartAndLeavesOtherKeysAlone(t *testing.T) {
	redis := redistest.Mini(t)
	if err := redis.Set("allot:1:theirs", "1"); err != nil {
		t.Fatal(err)
	}
	stdout, stderr := start(t, "demo --duration 1s --redis", redis.Addr()).end(0)

	mustContain(t, stdout, "|calm", "|flood", "|outage", "|recovery", "3,000 ┤", "━", "0 over the limit")
	if strings.Count(stdout, "|calm") != 1 || strings.Contains(stdout, "\x1b") || stderr != "" {
		t.Errorf("want one plain picture, got %q and %q", stdout, stderr)
	}
	if !regexp.MustCompile(`(?m)^(outage|recovery) .* [1-9][\d.]*%$`).MatchString(stdout) {
		t.Errorf("nothing fell back:\n%s", stdout)
	}
	if keys := redis.Keys(); !slices.Equal(keys, []string{"allot:1:theirs"}) {
		t.Errorf("Redis now holds %q", keys)
	}
}
