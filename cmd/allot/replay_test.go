package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const (
	replayRules = "rules: [{name: client, by: [ip], limit: 2/min}]"
	replayLine  = `192.0.2.1 - - [10/Oct/2000:13:55:36 -0700] "GET / HTTP/1.1" 200 5` + "\n"
)

func TestReplayMergesLogsAndReports(t *testing.T) {
	rules, old := writeFile(t, replayRules), writeFile(t, strings.Replace(replayRules, "2/min", "3/min", 1))
	first := writeFile(t, strings.Repeat(replayLine, 3)+"\x1b[2Jnoise\n")
	second := writeFile(t, `{"at":"2000-10-10T20:55:37Z","peer":{"address":"192.0.2.1"}}`)
	picture := filepath.Join(t.TempDir(), "replay.svg")

	text, _ := start(t, "rules replay", rules, first, "--against", old, "--svg", picture).end(0)
	mustContain(t, text, "3 requests, 1 (33.33%) refused, from 2000-10-10 13:55:36", "1 newly refused", "3/min", "192.0.2.1", `:4, as it is neither`, `\x1b[2Jnoise`)
	svg, _ := os.ReadFile(picture)
	mustContain(t, string(svg), "<svg", "newly refused")

	text, _ = start(t, "rules replay --json --field time=at,ip=peer.address", rules, second).end(0)
	var got struct{ Requests, Refused *int }
	if err := json.Unmarshal([]byte(text), &got); err != nil || *got.Requests != 1 || *got.Refused != 0 {
		t.Errorf("got %s, %v", text, err)
	}
}

func TestReplayNamesBadInput(t *testing.T) {
	rules, log := writeFile(t, replayRules), writeFile(t, replayLine)
	for want, args := range map[string][]string{
		"at least one log":           {},
		"the log is empty":           {"-"},
		"1 of 1 lines could not be":  {rules},
		"is a directory":             {t.TempDir()},
		"is given twice":             {log, log},
		"is the file to be read":     {log, "--svg", log},
		"name a file":                {log, "--svg", "-"},
		"must be ATTRIBUTE=FIELD":    {log, "--field", "user"},
		`uses the attribute "where"`: {log, "--field", "where=ip"},
		"--top is -1":                {log, "--top", "-1"},
	} {
		stdout, stderr := start(t, "rules replay", append([]string{rules}, args...)...).end(exitError)
		if stdout != "" || !strings.Contains(stderr, want) {
			t.Errorf("%q printed %q and %q; want %q", args, stdout, stderr, want)
		}
	}
}

func TestPictureSparesTheLogOnStandardInput(t *testing.T) {
	log := writeFile(t, replayLine)
	file, err := os.Open(log)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "rules", "replay", writeFile(t, replayRules), "-", "--svg", log)
	cmd.Env, cmd.Stdin = append(os.Environ(), asCommand+"=1"), file
	output, err := cmd.CombinedOutput()
	if left, _ := os.ReadFile(log); err == nil || string(left) != replayLine {
		t.Errorf("got %s, %v, and the log has %.40q", output, err, left)
	}
}
