package pushed

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

func onEach(t *testing.T, test func(t *testing.T, s *Store)) {
	redistest.Each(t, func(t *testing.T, addr string) {
		client := redis.NewClient(&redis.Options{Addr: addr})
		defer client.Close()
		test(t, NewStore(client, "allot"))
	})
}

func apply(t *testing.T, s *Store, plan Plan) Change {
	t.Helper()
	c, _, err := s.Apply(t.Context(), plan, "ann")
	expect.NoError(t, err)
	return c
}

func history(t *testing.T, s *Store) History {
	t.Helper()
	h, err := s.History(t.Context())
	expect.NoError(t, err)
	return h
}

func TestConcurrentPushesAreAllKept(t *testing.T) {
	onEach(t, func(t *testing.T, s *Store) {
		var pushes sync.WaitGroup
		for i := range 10 {
			pushes.Go(func() { apply(t, s, PlanPush(fmt.Sprint(i))) })
		}
		pushes.Wait()
		expect.Equal(t, "changes", len(history(t, s)), 10)
	})
}

// sendTwice runs each script twice, as the client does when a reply is lost.
type sendTwice struct{ redis.UniversalClient }

func (c sendTwice) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	c.UniversalClient.EvalSha(ctx, sha, keys, args...)
	return c.UniversalClient.EvalSha(ctx, sha, keys, args...)
}

func TestARollbackThatIsSentTwiceGoesBackOnce(t *testing.T) {
	onEach(t, func(t *testing.T, s *Store) {
		for _, text := range []string{"a", "b", "c"} {
			apply(t, s, PlanPush(text))
		}
		apply(t, NewStore(sendTwice{s.client}, "allot"), PlanRollback)
		expect.Equal(t, "rules", history(t, s).Latest().Text, "b")
	})
}

func TestEarlierReleasesShareTheHash(t *testing.T) {
	onEach(t, func(t *testing.T, s *Store) {
		pushAsBefore := func(text string) {
			expect.NoError(t, s.client.HSet(t.Context(), "allot:1:_:rules", "text", text, "sum", digest(text)).Err())
		}
		pushAsBefore("a")
		expect.Equal(t, "rules", history(t, s).Latest().Text, "a")
		apply(t, s, PlanPush("b"))
		fields := s.client.HGetAll(t.Context(), "allot:1:_:rules").Val()
		expect.Equal(t, "text and sum", fields["text"]+fields["sum"], "b"+digest("b"))

		pushAsBefore("c")
		expect.Equal(t, "a rollback", apply(t, s, PlanRollback).Text, "b")
		expect.Equal(t, "another", apply(t, s, PlanRollback).Text, "a")
		if _, _, err := s.Apply(t.Context(), PlanRollback, "ann"); err == nil {
			t.Error("rolled back to before a push that has no history")
		}

		apply(t, s, PlanUnpush)
		expect.Equal(t, "a sum after unpush", s.client.HExists(t.Context(), "allot:1:_:rules", "sum").Val(), false)
		pushAsBefore("a")
		expect.Equal(t, "rules", history(t, s).Latest().Text, "a")
	})
}

func TestSyncRepairsDamage(t *testing.T) {
	onEach(t, func(t *testing.T, s *Store) {
		apply(t, s, PlanPush("a"))
		apply(t, s, PlanPush("b"))
		known := history(t, s)
		for field, value := range map[string]string{historyField: "[{", versionField + digest("a"): "z"} {
			expect.NoError(t, s.client.HSet(t.Context(), s.key, field, value).Err())
			_, _, err := s.Sync(t.Context(), known)
			expect.NoError(t, err)
			expect.Equal(t, "history after damage to "+field, fmt.Sprint(history(t, s)), fmt.Sprint(known))
		}
	})
}

func TestAFullServerKeepsItsRules(t *testing.T) {
	server := redistest.Start(t)
	s := NewStore(server.Client(t), "allot")
	apply(t, s, PlanPush("a"))
	server.Do("config", "set", "maxmemory", "1")
	if _, _, err := s.Apply(t.Context(), PlanPush("b"), "ann"); err == nil || !strings.Contains(err.Error(), "OOM") {
		t.Errorf("got %v, want OOM", err)
	}
	expect.Equal(t, "rules", history(t, s).Latest().Text, "a")
}

func TestDeadNodesAreNotListed(t *testing.T) {
	onEach(t, func(t *testing.T, s *Store) {
		expect.NoError(t, s.client.HSet(t.Context(), s.reportsKey(), "dead", `1000 {"host":"dead"}`).Err())
		reports, err := s.Reports(t.Context())
		expect.NoError(t, err)
		expect.Equal(t, "reports", len(reports), 0)
		expect.NoError(t, s.Report(t.Context(), "new", Report{}, ""))
		fields := s.client.HKeys(t.Context(), s.reportsKey()).Val()
		slices.Sort(fields)
		expect.Equal(t, "fields kept", fmt.Sprint(fields), "[!since new]")
	})
}

func TestReportingCountsFromTheFirstNode(t *testing.T) {
	onEach(t, func(t *testing.T, s *Store) {
		reportingFor := func() time.Duration {
			age, err := s.ReportingFor(t.Context())
			expect.NoError(t, err)
			return age.Round(time.Hour)
		}
		expect.Equal(t, "without nodes", reportingFor(), 0)
		expect.NoError(t, s.Report(t.Context(), "first", Report{}, ""))
		expect.Equal(t, "at first", reportingFor(), 0)
		expect.NoError(t, s.client.HIncrBy(t.Context(), s.reportsKey(), sinceField, -time.Hour.Milliseconds()).Err())
		expect.NoError(t, s.Report(t.Context(), "second", Report{}, ""))
		expect.Equal(t, "an hour later", reportingFor(), time.Hour)
	})
}

func TestOnAClusterWithTheDocumentedACL(t *testing.T) {
	page, err := os.ReadFile("../../docs/failures.md")
	expect.NoError(t, err)
	cluster := redistest.StartCluster(t)
	for line := range strings.Lines(string(page)) {
		var command []any
		for word := range strings.FieldsSeq(line) {
			command = append(command, word)
		}
		for _, server := range cluster.Primaries {
			if strings.HasPrefix(line, "ACL SETUSER ") {
				server.Do(command...)
			}
		}
	}
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), Username: "allot", Password: "PASSWORD"})
	defer client.Close()
	s, ctx := NewStore(client, "allot"), t.Context()

	apply(t, s, PlanPush("a"))
	apply(t, s, PlanPush("b"))
	expect.Equal(t, "a rollback", apply(t, s, PlanRollback).Text, "a")
	_, err = s.Revision(ctx)
	expect.NoError(t, err)

	report := Report{Host: "web-1", Own: Version("own")}
	expect.NoError(t, s.Report(ctx, "node", report, "own"))
	expect.Equal(t, "a file that nobody asked for", client.Exists(ctx, s.fileKey(report.Own)).Val(), 0)
	file := make(chan string, 1)
	go func() {
		text, _ := s.File(ctx, report.Own)
		file <- text
	}()
	redistest.Await(t, "the file", func() bool {
		expect.NoError(t, s.Report(ctx, "node", report, "own"))
		return len(file) > 0
	})
	expect.Equal(t, "file", <-file, "own")

	reports, err := s.Reports(ctx)
	expect.NoError(t, err)
	expect.Equal(t, "reports", fmt.Sprint(reports), fmt.Sprint([]Report{report}))
	expect.NoError(t, s.Leave(ctx, "node"))
}

func TestErrorsHoldNoPassword(t *testing.T) {
	server := redistest.Start(t, "--rename-command", "auth", "", "--rename-command", "hello", "")
	client := redis.NewClient(&redis.Options{Addr: server.Addr, Password: "hunter2"})
	defer client.Close()
	s, ctx := NewStore(client, "allot"), t.Context()
	var errs [6]error
	_, errs[0] = s.Revision(ctx)
	_, errs[1] = s.History(ctx)
	_, errs[2] = s.Reports(ctx)
	_, errs[3] = s.File(ctx, "0")
	errs[4], errs[5] = s.Report(ctx, "node", Report{}, ""), s.Leave(ctx, "node")
	for i, err := range errs {
		if err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("call %d: got %v", i, err)
		}
	}
}
