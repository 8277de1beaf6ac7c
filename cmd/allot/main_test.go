package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// asCommand, when set, makes the test binary be the command.
const asCommand = "ALLOT_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	os.Exit(m.Run())
}

// session is one run of the command, with a temporary directory of its own.
type session struct {
	*exec.Cmd
	t              *testing.T
	tmp            string
	stdout, stderr strings.Builder
}

// start runs the command with the words of line, and then args.
func start(t *testing.T, line string, args ...string) *session {
	t.Helper()
	s := &session{t: t, tmp: t.TempDir(), Cmd: exec.CommandContext(t.Context(), os.Args[0], append(strings.Fields(line), args...)...)}
	s.Env = append(os.Environ(), asCommand+"=1", "TMPDIR="+s.tmp, "GORACE=atexit_sleep_ms=0")
	s.Stdout, s.Stderr = &s.stdout, &s.stderr
	if err := s.Start(); err != nil {
		t.Fatal(err)
	}
	return s
}

// end waits for the command to exit with status. Its nodes share its standard
// error, so this returns only when they are gone too.
func (s *session) end(status int) (stdout, stderr string) {
	s.t.Helper()
	err := s.Wait()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited || s.ProcessState.ExitCode() != status {
		s.t.Fatalf("%q: got %v, want status %d\n%s%s", s.Args[1:], err, status, &s.stdout, &s.stderr)
	}
	if left, _ := os.ReadDir(s.tmp); len(left) > 0 {
		s.t.Errorf("%q left files behind: %v", s.Args[1:], left)
	}
	return s.stdout.String(), s.stderr.String()
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "trace.csv")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func mustContain(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func TestBadInputIsNamed(t *testing.T) {
	for line, want := range map[string]string{
		"load --kind bucket":                     `unknown kind "bucket"`,
		"load --limit fast":                      `rate "fast"`,
		"load --limit 5/month":                   "only the calendar kind",
		"load --kind calendar":                   "per day, week or month",
		"load --kind cooldown":                   "one request per period",
		"load --kind quota":                      "a count such as",
		"load --kind fixed-window --burst 5":     "--burst applies to a token-bucket",
		"load --kind leaky-bucket --cost 2":      "cost 1",
		"load --burst 0":                         "--burst is 0",
		"load --cost 0":                          "--cost is 0",
		"load --timeout 0":                       "--timeout is 0s",
		"load --nodes 0":                         "0 nodes",
		"load --nodes 3 --weights 1,2":           "--weights lists 2",
		"load --weights 1,NaN":                   "--weights holds NaN",
		"load --nodes 1 --kill-at 1s":            "at least 2 nodes",
		"load --kill-at 9s":                      "within the run's 5s",
		"load --outage 1s":                       "its start and its end",
		"load --outage 2s,1s":                    "a later end",
		"load --outage 2s,9s":                    "within the run's 5s",
		"load --svg no/such/run.svg":             "--svg: open no/such/run.svg",
		"load --flood-at 1s":                     "needs --shape flood",
		"load --rate 1e-9":                       "no request",
		"load --rate 1e9":                        "over the limit",
		"load --shape square":                    `unknown shape "square"`,
		"load --speed 2":                         "only to a --trace",
		"load --trace t.csv --rate 5":            "cannot go with --trace",
		"load --trace \x1b[2Jmissing.csv":        `\x1b[2Jmissing.csv`,
		"load --duration 5":                      "missing unit",
		"load t.csv":                             "takes only flags",
		"demo --duration 1h":                     "--duration is 1h",
		"demo --redis http://localhost/?x=%zz%z": "URL is not valid",
	} {
		stdout, stderr := start(t, line).end(exitError)
		if stdout != "" || !strings.Contains(stderr, want) || strings.Count(stderr, "\n") != 1 || strings.Contains(stderr, "\x1b") {
			t.Errorf("%q printed %q and %q; want one inert line with %q", line, stdout, stderr, want)
		}
	}
}
