package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// minutes writes a series of n minutes.
func minutes(t *testing.T, n int, value func(i int) int) string {
	t.Helper()
	var text strings.Builder
	text.WriteString("timestamp,value\n")
	for i := range n {
		fmt.Fprintf(&text, "%d,%d\n", 1710288000+60*i, value(i))
	}
	return writeFile(t, text.String())
}

func TestForecastReportsAndDrawsAFlood(t *testing.T) {
	path := minutes(t, 200, func(i int) int {
		if i/10 == 15 {
			return 2000
		}
		return 100
	})
	picture := filepath.Join(t.TempDir(), "backtest.svg")
	stdout, _ := start(t, "forecast --floor 200 --ceiling 200 --svg", picture, path).end(0)
	mustContain(t, stdout, "200 intervals of 1m0s from 2024-03-13", "ARIMA(0,0,0)", "18,000 of 33,000 requests", "10 intervals in 1 alarm")
	svg, err := os.ReadFile(picture)
	if err != nil {
		t.Fatal(err)
	}
	mustContain(t, string(svg), ">offered<", ">limit<", "<circle")

	stdout, _ = start(t, "forecast --no-guard", path).end(0)
	mustContain(t, stdout, "not looked for")
}

func TestForecastOfAConstantSeries(t *testing.T) {
	stdout, _ := start(t, "forecast --json", minutes(t, 100, func(int) int { return 50 })).end(0)
	var got map[string]any
	if err := json.Unmarshal([]byte(stdout), &got); err != nil {
		t.Fatal(err)
	}
	if got["error_vs_naive"] != 1.0 || got["error"] != 0.0 || got["refused"] != 0.0 {
		t.Errorf("got %s", stdout)
	}
}

func TestForecastOfACounter(t *testing.T) {
	path := minutes(t, 200, func(i int) int { return (1_000_000 + 120*i) % 1_012_000 })
	_, stderr := start(t, "forecast", path).end(exitError)
	mustContain(t, stderr, "cumulative counter", "--values counter")
	stdout, _ := start(t, "forecast --values counter", path).end(0)
	mustContain(t, stdout, "read as a cumulative counter", "1 missing", "and 156 next")
}

func TestForecastOfRates(t *testing.T) {
	stdout, _ := start(t, "forecast --values rate", minutes(t, 100, func(int) int { return 2 })).end(0)
	mustContain(t, stdout, "read as requests per second", "and 156 next")
}

func TestForecastNamesBadInput(t *testing.T) {
	short := minutes(t, 10, func(int) int { return 50 })
	for flags, want := range map[string]string{
		"":                      "more than 60 intervals with traffic, and there are 10",
		"--floor NaN":           "--floor is NaN",
		"--ceiling -1":          "--ceiling is -1",
		"--floor 9 --ceiling 5": "below the --floor",
		"--values gauge":        "want counts, counter or rate",
		"--dates ymd":           "want dmy or mdy",
		"--decimal dot":         "want point or comma",
		"--column hits":         `--column, from ["value"]`,
		"--svg " + short:        "is the file to be read",
	} {
		_, stderr := start(t, "forecast "+flags, short).end(exitError)
		mustContain(t, stderr, want)
	}
}
