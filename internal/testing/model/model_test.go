package model

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/allot/allot/internal/testing/expect"
)

const overflow = "assertion violated (exact<=2)"

// check has spin search the model, with any of its options, and returns the report.
func check(t *testing.T, options ...string) string {
	t.Helper()
	if _, err := exec.LookPath("spin"); err != nil && os.Getenv("ALLOT_REQUIRE_SPIN") == "" {
		t.Skip("spin is not on PATH")
	}
	model, err := filepath.Abs("lease.pml")
	expect.NoError(t, err)
	dir := t.TempDir()
	var report []byte
	for _, command := range [][]string{
		append(append([]string{"spin"}, options...), "-a", model),
		{"cc", "-O1", "-w", "-DSAFETY", "-DNOREDUCE", "-o", "pan", "pan.c"},
		{filepath.Join(dir, "pan"), "-m1000000"},
	} {
		step := exec.CommandContext(t.Context(), command[0], command[1:]...)
		step.Dir = dir
		if report, err = step.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", command[0], err, report)
		}
	}
	return string(report)
}

func TestNoStateIsOverTheLimit(t *testing.T) {
	report := check(t)
	if !strings.Contains(report, "errors: 0") || regexp.MustCompile("too small|not completed").MatchString(report) {
		t.Fatal(report)
	}
	t.Log(regexp.MustCompile(`\d+ states, stored`).FindString(report))
}

func TestEachRuleIsNeeded(t *testing.T) {
	for _, rule := range []string{"ESCROW", "SEQUENCE", "DROPPING", "EARLY_DEADLINE", "STOPPING", "SHORTENING"} {
		t.Run(rule, func(t *testing.T) {
			if report := check(t, "-DWITHOUT_"+rule); !strings.Contains(report, overflow) {
				t.Fatal(report)
			}
		})
	}
}
