package allot_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

// database is a shop's own count of what is used.
type database struct {
	used, asked atomic.Int64
	delay       time.Duration
	fault       atomic.Pointer[func() error]
}

func newDatabase(used int64) *database {
	db := &database{delay: ms}
	db.used.Store(used)
	return db
}

func (db *database) option() allot.RuleOption {
	return allot.Restore(func(context.Context, string) (int64, error) {
		db.asked.Add(1)
		used := db.used.Load()
		time.Sleep(db.delay)
		if fault := db.fault.Load(); fault != nil {
			return 0, (*fault)()
		}
		return used, nil
	})
}

func eachLastingKind(t *testing.T, places testbed.Place, test func(*testing.T, *testbed.Bed, allot.Limit)) {
	for _, limit := range []allot.Limit{allot.Quota(500, future), allot.Calendar(500, allot.Month, time.UTC)} {
		t.Run(limit.Kind().String(), func(t *testing.T) {
			testbed.Run(t, places, func(t *testing.T, b *testbed.Bed) { test(t, b, limit) })
		})
	}
}

func TestRestoreIsAskedOnceForAllCallers(t *testing.T) {
	eachLastingKind(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		db := newDatabase(480)
		db.delay = 20 * ms
		rules := testbed.Rules(b.Fleet(2), "r", limit, db.option())
		var passed atomic.Int64
		var callers sync.WaitGroup
		for i := range 60 {
			callers.Go(func() { passed.Add(int64(passes(t, 1, "k", rules[i%len(rules)]))) })
		}
		callers.Wait()
		expect.Equal(t, "passed", passed.Load(), 20)
		expect.Between(t, "questions", db.asked.Load(), 1, 2*int64(len(rules))) // a late reply may raise one more
	})
}

func TestRestoreServesEveryCall(t *testing.T) {
	eachLastingKind(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		node, db := b.Node(), newDatabase(100)
		r, gate := node.MustRule("r", limit, db.option()), node.MustRule("gate", allot.TokenBucket(10, long))
		expect.Equal(t, "left at a Peek", testbed.Left(t, r, "peek"), 400)
		expect.NoError(t, r.WaitN(ctx, "wait", 5))
		expect.Equal(t, "AllowAll", must(node.AllowAll(ctx, allot.Check{Rule: gate}, allot.Check{Rule: r, Key: "a"}, allot.Check{Rule: r, Key: "b", N: 2})).Allowed, true)
		expect.NoError(t, r.Reset(ctx, "reset"))
		expect.NoError(t, r.Block(ctx, "blocked", time.Second))
		time.Sleep(time.Second)
		for key, left := range map[string]int64{"wait": 395, "a": 399, "b": 398, "reset": 500, "blocked": 400} {
			expect.Equal(t, "left of "+key, testbed.Left(t, r, key), left)
		}
		expect.Equal(t, "left of the gate", testbed.Left(t, gate, ""), 9)
		expect.Equal(t, "questions", db.asked.Load(), 5)
	})
}

func TestRestoreAnswersWhenRedisAndEveryNodeHaveForgotten(t *testing.T) {
	eachLastingKind(t, testbed.Mini, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		db := newDatabase(0)
		for _, opts := range [][]allot.Option{nil, {allot.Transient()}, nil} {
			node := b.Node(opts...)
			r := node.MustRule("r", limit, db.option())
			want := min(200, 500-db.used.Load())
			expect.Equal(t, "passed", int64(passes(t, 200, "k", r)), want)
			db.used.Add(want)
			expect.NoError(t, node.Close())
			time.Sleep(time.Second)
			b.Mini.FlushAll()
		}
	})
}

func TestTheHigherOfTheNodesAndRestoreIsBelieved(t *testing.T) {
	eachLastingKind(t, testbed.Mini, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		db := newDatabase(0)
		r := b.Fleet(1)[0].MustRule("r", limit, db.option())
		take(t, r, "k", 100)
		for _, c := range []struct{ says, left int64 }{{60, 400}, {150, 350}} {
			db.used.Store(c.says)
			b.Mini.FlushAll()
			time.Sleep(10 * time.Second)
			expect.Equal(t, "left", testbed.Left(t, r, "k"), c.left)
		}
	})
}

func TestOldRefundsAreNotTakenOffWhatRestoreSaid(t *testing.T) {
	eachLastingKind(t, testbed.Mini, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		db, nodes := newDatabase(0), b.Fleet(2)
		rules := testbed.Rules(nodes, "r", limit, db.option())
		take(t, rules[0], "k", 100)
		expect.NoError(t, rules[0].Refund(ctx, "k", 100))
		nodes[0].Refuse()
		db.used.Store(200) // by a node that has crashed
		b.Mini.FlushAll()
		time.Sleep(10 * time.Second)
		expect.Equal(t, "left", take(t, rules[1], "k", 1).Remaining, 299)
		nodes[0].Heal()
		time.Sleep(10 * time.Second)
		expect.Equal(t, "left once the other node has put back what it knew", testbed.Left(t, rules[1], "k"), 299)
	})
}

func TestAKeyFollowsItsOutagePolicyUntilRestoreAnswers(t *testing.T) {
	for name, fault := range map[string]func() error{
		"error": func() error { return errors.New("the database is down") },
		"panic": func() error { panic("the database is down") },
	} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
				var log testbed.Journal
				db := newDatabase(499)
				db.fault.Store(&fault)
				r := b.Node(allot.WithLogger(log.Logger())).MustRule("r", allot.Quota(500, future), db.option())
				for range 3 {
					expect.Equal(t, "reason", take(t, r, "k", 1).Reason, allot.Unavailable)
				}
				expect.Equal(t, "log lines", strings.Count(log.String(), "the database is down"), 1)
				expect.Equal(t, "questions", db.asked.Load(), 1)
				db.fault.Store(nil)
				time.Sleep(time.Second)
				expect.Equal(t, "passed", passes(t, 3, "k", r), 1)
			})
		})
	}
}

func TestNoCallerWaitsForRestorePastTheTimeout(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		db := newDatabase(499)
		db.delay = time.Second
		r, began := b.Node().MustRule("r", allot.Quota(500, future), db.option()), time.Now()
		expect.Equal(t, "reason", take(t, r, "k", 1).Reason, allot.Unavailable)
		expect.Equal(t, "the wait", time.Since(began), 100*ms)
		time.Sleep(time.Second)
		expect.Equal(t, "passed", passes(t, 3, "k", r), 1)
		expect.Equal(t, "questions", db.asked.Load(), 1)
	})
}

func TestWhatRestoreSaidOfOnePeriodIsNotChargedToTheNext(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		db := newDatabase(499)
		db.delay = 20 * ms
		time.Sleep(24*time.Hour - time.Second)
		r := b.Node().MustRule("r", allot.Calendar(500, allot.Day, time.UTC), db.option())
		time.Sleep(time.Second - 10*ms)
		time.AfterFunc(10*ms, func() { db.used.Store(0) })
		expect.Equal(t, "left", take(t, r, "k", 1).Remaining, 499)
	})
}

func TestRestoreIsRefusedWhereItMakesNoSense(t *testing.T) {
	testbed.Run(t, testbed.Local, func(t *testing.T, b *testbed.Bed) {
		node, restore := b.Node(), newDatabase(0).option()
		_, err := node.Rule("bucket", allot.TokenBucket(1, time.Second), restore)
		expect.ErrorIs(t, err, allot.ErrKind)
		_, isAhead := node.Rule("ahead", allot.Calendar(9, allot.Day, time.UTC), restore, allot.Overdraft(1))
		_, isNil := node.Rule("nil", allot.Quota(1, future), allot.Restore(nil))
		_, isLate := node.MustRule("r", allot.Quota(1, future)).With(allot.Quota(2, future), restore).Allow(ctx, "k")
		expect.Equal(t, "an overdraft, a nil function or one given to With passes", isAhead == nil || isNil == nil || isLate == nil, false)
	})
}
