package rules_test

import (
	"errors"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/pushed"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
	"github.com/allot/allot/rules"
)

// fleet is nodes that watch one file, whose rule is at first "file", and follow Redis.
type fleet struct {
	*testbed.Bed
	t     *testing.T
	path  string
	store *pushed.Store
	log   testbed.Journal
}

func withFleet(t *testing.T, test func(f *fleet)) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		f := &fleet{Bed: b, t: t, path: filepath.Join(t.TempDir(), "rules.yaml"), store: pushed.NewStore(b.Client(), "allot")}
		write(t, f.path, named("file"))
		test(f)
	})
}

func (f *fleet) start() *rules.Set { return f.startOn(f.Wire()) }

// startOn starts a node, which refuses the attribute "user".
func (f *fleet) startOn(wire *testbed.Wire) *rules.Set {
	s, err := rules.Watch(localLimiter(f.t), f.path, rules.WithLogger(f.log.Logger()), rules.WithAttributeCheck(func(name string) error {
		return map[string]error{"user": errors.New("no users here")}[name]
	}))
	expect.NoError(f.t, err)
	s.Follow(f.ClientOn(wire))
	f.t.Cleanup(func() { s.Close() })
	return s
}

func (f *fleet) change(plan pushed.Plan) {
	f.t.Helper()
	_, _, err := f.store.Apply(ctx, plan, "ann")
	expect.NoError(f.t, err)
}

// want lets the nodes settle, and checks them and a new one.
func (f *fleet) want(rule string, nodes ...*rules.Set) {
	f.t.Helper()
	time.Sleep(3 * settled)
	for _, s := range nodes {
		expect.Equal(f.t, "rules of a running node", meets(s, ""), rule+":")
	}
	fresh := f.start()
	defer fresh.Close()
	expect.Equal(f.t, "rules of a new node", meets(fresh, ""), rule+":")
}

func (f *fleet) wantLogged(parts ...string) {
	f.t.Helper()
	log := f.log.Drain()
	for _, part := range parts {
		if !strings.Contains(log, part) {
			f.t.Errorf("%q is missing from the log:\n%s", part, log)
		}
	}
}

func TestPushedRulesWinUntilTheyAreWithdrawn(t *testing.T) {
	withFleet(t, func(f *fleet) {
		s := f.start()
		f.wantLogged("version=" + pushed.Version(named("file")) + " source=file")
		f.change(pushed.PlanPush(named("fifty")))
		f.want("fifty", s)
		f.wantLogged("version=" + pushed.Version(named("fifty")) + " source=redis")

		write(f.t, f.path, named("seventy"))
		f.want("fifty", s)
		f.wantLogged(`WARN msg="allot: new rules are held back`, "version="+pushed.Version(named("seventy")))

		f.change(pushed.PlanUnpush)
		f.want("seventy", s)
		write(f.t, f.path, named("ninety"))
		f.want("ninety", s)
	})
}

func TestLoadIsHeldBackAsItWasGiven(t *testing.T) {
	withFleet(t, func(f *fleet) {
		f.change(pushed.PlanPush(named("pushed")))
		s := f.start()
		c := parse(f.t, named("code")+"    match: {plan: pro}\n")
		expect.NoError(f.t, s.Load(c))
		expect.Equal(f.t, "rules", meets(s, "plan=pro"), "pushed:")
		if s.Load(parse(f.t, named("bad")+"    by: user\n")) == nil {
			f.t.Error("rules that cannot be used were held back")
		}
		c.Rules[0].Name, c.Rules[0].Match["plan"][0] = "changed", "free"

		f.change(pushed.PlanUnpush)
		time.Sleep(settled)
		expect.Equal(f.t, "rules after unpush", meets(s, "plan=pro"), "code:")

		f.change(pushed.PlanRollback)
		time.Sleep(settled)
		expect.NoError(f.t, s.Close())
		expect.NoError(f.t, s.Load(c))
		expect.Equal(f.t, "rules once it follows no more", meets(s, "plan=free"), "changed:")
	})
}

func TestNodesPutPushedRulesBack(t *testing.T) {
	withFleet(t, func(f *fleet) {
		a, b := f.start(), f.start()
		f.change(pushed.PlanPush(named("first")))
		f.change(pushed.PlanPush(named("second")))
		f.want("second", a, b)
		f.Mini.FlushAll()
		f.want("second", a, b)
		f.change(pushed.PlanRollback)
		f.want("first", a, b)

		f.Mini.FlushAll()
		f.change(pushed.PlanPush(named("third"))) // before any node has noticed
		f.want("third", a, b)
		f.change(pushed.PlanRollback)
		f.want("first", a, b)
	})
}

func TestAStaleNodeUndoesNothing(t *testing.T) {
	for want, plan := range map[string]pushed.Plan{"file": pushed.PlanUnpush, "newer": pushed.PlanPush(named("newer"))} {
		withFleet(t, func(f *fleet) {
			staleWire, currentWire := f.Wire(), f.Wire()
			stale, current := f.startOn(staleWire), f.startOn(currentWire)
			f.change(pushed.PlanPush(named("older")))
			f.want("older", stale, current)
			staleWire.Refuse()
			f.change(plan)
			f.want(want, current)

			currentWire.Refuse()
			f.Mini.FlushAll()
			staleWire.Heal()
			f.want("older", stale)
			currentWire.Heal()
			f.want(want, stale, current)
		})
	}
}

func TestNodesAgreeAfterRefusingAPush(t *testing.T) {
	withFleet(t, func(f *fleet) {
		s := f.start()
		f.change(pushed.PlanPush(named("good")))
		f.change(pushed.PlanPush(named("bad") + "    by: user\n"))
		f.want("good", s)
		reports, err := f.store.Reports(ctx)
		expect.NoError(f.t, err)
		if len(reports) != 1 || reports[0].Version != pushed.Version(named("good")) || !strings.Contains(reports[0].Refusal, "no users here") {
			f.t.Errorf("got the reports %+v", reports)
		}
	})
}

func TestRulesPushedByAnEarlierReleaseLoadAndLast(t *testing.T) {
	withFleet(t, func(f *fleet) {
		f.Mini.HSet("allot:1:_:rules", "text", named("earlier"), "sum", "its sum")
		s := f.start()
		f.want("earlier", s)
		f.Mini.FlushAll()
		f.want("earlier", s)
	})
}

func TestRulesFromCodeHaveAVersion(t *testing.T) {
	const text = "rules: [{name: a, kind: calendar, limit: 5/day, zone: Europe/Berlin, by: ip, ban: {after: 9/min, for: 1h}, " +
		"overrides: [{match: {plan: pro}, limit: 7/day}]}]\ndeny: [{ip: 192.0.2.1}]"
	version := func(text string) string {
		var log testbed.Journal
		_, err := rules.New(localLimiter(t), parse(t, text), rules.WithLogger(log.Logger()))
		expect.NoError(t, err)
		return regexp.MustCompile(`version=\w{8} source=code`).FindString(log.String())
	}
	expect.Equal(t, "version of equal rules", version("# comment\n"+text), version(text))
	for old, changed := range map[string]string{"5/day": "6/day", "7/day": "8/day", "Berlin": "Paris", "1h": "2h", "pro": "max", ".2.1": ".2.2"} {
		if version(strings.Replace(text, old, changed, 1)) == version(text) {
			t.Errorf("%s has the version of %s", changed, old)
		}
	}
}
