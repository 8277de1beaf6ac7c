package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/allot/allot/internal/pushed"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

func perMinute(n int) string { return fmt.Sprintf("rules:\n  - name: api\n    limit: %d/min\n", n) }

// rulesOn returns a function that runs "allot rules" on a Redis, and returns all that it prints.
func rulesOn(t *testing.T, addr string) func(status int, line string, args ...string) string {
	return func(status int, line string, args ...string) string {
		t.Helper()
		stdout, stderr := start(t, "rules "+line+" --redis "+addr, args...).end(status)
		return stdout + stderr
	}
}

func TestRulesArePushedShownAndRolledBack(t *testing.T) {
	t.Parallel()
	addr, own, fifty := redistest.Start(t).Addr, pushed.Version(perMinute(9)), pushed.Version(perMinute(50))
	run, path := rulesOn(t, addr), writeFile(t, perMinute(9))
	a, b := startServing(t, "--rules", path, "--redis", addr), startServing(t, "--rules", path, "--redis", addr)

	mustContain(t, run(0, "show"), "nothing has been pushed", own+"  file", fmt.Sprint("/", a.Process.Pid), fmt.Sprint("/", b.Process.Pid))
	mustContain(t, run(0, "diff", writeFile(t, perMinute(50))), "-    limit: 9/min\n+    limit: 50/min\n")
	mustContain(t, run(0, "push --by ann", writeFile(t, perMinute(50))), fifty, "on 2 of 2")
	mustContain(t, run(0, "push", writeFile(t, perMinute(50))), "already pushed")
	run(0, "push", writeFile(t, perMinute(0)))
	a.expect("/check", 429)
	b.expect("/check", 429)
	mustContain(t, run(0, "diff "+fifty), "-    limit: 0/min\n+    limit: 50/min\n")

	mustContain(t, run(exitError, "push", writeFile(t, "rules: [{name: a, by: user, limit: 5/s}]")),
		"on 0 of 2", "refused by", fmt.Sprint("/", a.Process.Pid), "user: a gateway has only")
	mustContain(t, run(0, "show"), "refused: ")
	expect.Equal(t, "the text after a refusal", run(0, "show --text"), perMinute(0))
	mustContain(t, run(0, "rollback "+fifty[:5]), "back to version "+fifty, "on 2 of 2")
	a.expect("/check", 200)
	expect.Equal(t, "text", run(0, "show --text"), perMinute(50))
	mustContain(t, run(exitError, "rollback "+fifty), "in force already")
	mustContain(t, run(exitError, "rollback 0123"), `no version "0123"`)
	mustContain(t, run(0, "rollback"), "its own rules", "on 2 of 2")
	mustContain(t, run(exitError, "rollback"), "nothing to roll back")
	mustContain(t, run(exitError, "unpush"), "no pushed rules")

	var rows []historyRow
	expect.NoError(t, json.Unmarshal([]byte(run(0, "history --json")), &rows))
	if len(rows) != 5 || rows[4] != (historyRow{fifty, rows[4].Time, pushed.Push, "ann", len(perMinute(50))}) {
		t.Errorf("got the history %v", rows)
	}
	a.terminate()
	b.terminate()
}

func TestGatewaysAgreeAfterAnyRestart(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	run, path := rulesOn(t, server.Addr), writeFile(t, perMinute(9))
	running := startServing(t, "--rules", path, "--redis", server.Addr)
	run(0, "push", writeFile(t, "{rules: [], deny: {ip: 127.0.0.1}}"))
	expect.NoError(t, os.Rename(writeFile(t, perMinute(70)), path))
	running.awaitLog("new rules are held back")

	server.Restart()
	client := server.Client(t)
	redistest.Await(t, "the rules to be put back", func() bool { return client.Exists(t.Context(), "allot:1:_:rules").Val() == 1 })
	restarted := startServing(t, "--rules", path, "--redis", server.Addr)
	running.expect("/check", 403)
	restarted.expect("/check", 403)

	mustContain(t, run(0, "unpush"), "on 2 of 2")
	running.expect("/check", 200)
	restarted.expect("/check", 200)
	expect.Equal(t, "versions in force and own", strings.Count(run(0, "show"), pushed.Version(perMinute(70))), 4)
	running.terminate()
	restarted.terminate()
}

func TestAChangeWaitsForTheNodesAfterAnEmptyRestart(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	run := rulesOn(t, server.Addr)
	s := startServing(t, "--rules", writeFile(t, perMinute(9)), "--redis", server.Addr)
	run(0, "push", writeFile(t, perMinute(0)))
	server.Do("flushall")
	mustContain(t, run(0, "rollback"), "its own rules", "on 1 of 1")
	s.expect("/check", 200)
	s.terminate()
}

// startStalledPush starts a push that waits for the node web/7, until that is made to go silent.
func startStalledPush(t *testing.T) (push *session, addr string, silence func()) {
	m := redistest.Mini(t)
	const reports = "allot:1:_:rules:nodes"
	m.HSet(reports, "!since", "0", "stalled", `9999999999999 {"host":"web","pid":7,"source":"file"}`)
	push = start(t, "rules push --wait 1m --redis "+m.Addr(), writeFile(t, perMinute(9)))
	redistest.Await(t, "the push", func() bool { return m.Exists("allot:1:_:rules") })
	stored := m.CommandCount()
	redistest.Await(t, "some readings of the reports", func() bool { return m.CommandCount() > stored+20 })
	return push, m.Addr(), func() { m.HDel(reports, "stalled") }
}

func TestAPushNamesANodeThatGoesSilent(t *testing.T) {
	t.Parallel()
	push, _, silence := startStalledPush(t)
	silence()
	_, why := push.end(exitError)
	mustContain(t, why, "lost touch with Redis", "web/7")
}

func TestAPushThatAnotherOvertakesFails(t *testing.T) {
	t.Parallel()
	push, addr, silence := startStalledPush(t)
	rulesOn(t, addr)(0, "push --wait 0", writeFile(t, perMinute(50)))
	silence()
	_, why := push.end(exitError)
	mustContain(t, why, "another change has since replaced this one", pushed.Version(perMinute(50)))
}

func TestAPushThatNobodyFollowsFails(t *testing.T) {
	t.Parallel()
	addr, path := redistest.Mini(t).Addr(), writeFile(t, perMinute(9))
	run := rulesOn(t, addr)
	run(0, "push --wait 0", writeFile(t, perMinute(0)))
	s := startServing(t, "--rules", path, "--redis", addr)
	s.expect("/check", 429)
	mustContain(t, run(exitError, "push --prefix alot --wait 300ms", path), `no node follows the prefix "alot"`)
	s.terminate()
}

func TestAPushThatANodeDoesNotConfirmFails(t *testing.T) {
	t.Parallel()
	m := redistest.Mini(t)
	m.HSet("allot:1:_:rules:nodes", "stalled", `9999999999999 {"host":"web\u001b[2J","pid":7,"source":"file"}`)
	mustContain(t, rulesOn(t, m.Addr())(exitError, "push --wait 300ms", writeFile(t, perMinute(9))), `not confirmed in time by web\x1b[2J/7`)
}

func TestStoredRulesAreShownAsText(t *testing.T) {
	t.Parallel()
	m := redistest.Mini(t)
	m.HSet("allot:1:_:rules", "text", "# \x1b[2J\nrules: []\n", "sum", "its sum")
	run := rulesOn(t, m.Addr())
	mustContain(t, run(0, "show --text"), `# \x1b[2J`+"\nrules: []\n")
	mustContain(t, run(0, "diff", writeFile(t, "rules: []\n")), `-# \x1b[2J`)
}
