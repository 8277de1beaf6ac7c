package sim

import (
	"encoding/json"
	"flag"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/allot/allot/internal/testing/expect"
)

var simMutate = flag.Bool("sim.mutate", false, "check that the simulation fails when a rule of the protocol is removed")

// edit replaces text that occurs once in a file, named from the module's root.
type edit struct{ file, old, new string }

// overMutations each remove one rule that promise 1, or the bound of promise 4, rests on.
var overMutations = map[string][]edit{
	"a_portion_shrinks_before_another_grows": {
		{"local/claims.go", "min(ask.Want, free)", "min(ask.Want, max(free, WholeShare))"},
	},
	"a_node_shrinks_its_portion_before_it_says_so": {
		{"local/portions.go", "p.held, p.wanted = min(p.held, want), want", "p.wanted = want"},
	},
	// Leased tokens are charged at once, so the limit refills behind them.
	"escrow": {
		{"local/record.go", "s.limit.Burst - s.engine.used() - s.leases().total() }", "s.limit.Burst - s.engine.used() }"},
		{"local/escrow.go", "r.engine.charge(refill, when, tokens{n: spent})", ""},
		{"local/escrow.go", "s.engine.charge(s.limit, s.now, tokens{n: n})", ""},
		{"local/escrow.go", "free := s.left() - kept - reply.Claimed", "free := s.left() - reply.Claimed"},
		{"local/escrow.go", "e.put(ask.ID, h)", "e.put(ask.ID, h); s.engine.charge(s.limit, s.now, tokens{n: reply.Granted})"},
	},
	// Redis says only whether it knows the lease.
	"kept_is_counted": {
		{"local/escrow.go", "reply.Kept = kept + overtaken", "reply.Kept = kept + overtaken; if known { reply.Kept = ask.Held }"},
	},
	"node_drops_what_was_not_kept": {
		{"local/renewal.go", "dropped := a.sentHeld - reply.Kept", "dropped := int64(0)"},
	},
	"only_the_latest_reply_counts": {
		{"local/renewal.go", "seq != a.seq || ", ""},
		{"sync/renewal.go", "if h.renewal != r {", "if false {"},
	},
	"only_the_latest_renewal_counts": {
		{"local/escrow.go", "if known && ask.Seq <= h.seq {", "if false {"},
	},
	// A lease that is given nothing more ends sooner.
	"expiry_is_never_shortened": {
		{"local/escrow.go", "e.put(ask.ID, h)", "if reply.Granted == 0 { h.expires = s.now + LeaseLife/10 }; e.put(ask.ID, h)"},
	},
	// Tokens that are given up stay in the balance until the reply.
	"spending_stops_before_the_report": {
		{"local/renewal.go", "a.sentAt, a.sentHeld = max(now, 1), ask.Held", "a.sentAt, a.sentHeld = max(now, 1), ask.Held+givenUp; s.balance.deposit(givenUp); a.owned += givenUp"},
	},
	"ids_are_never_reused": {
		{"hot.go", "leaseID = l.newID()", "leaseID = l.node"},
	},
	"a_key_outlives_its_leases": {
		{"local/record.go", "s.conclude(s.refill, s.now, reply.Reset)", "s.conclude(s.refill, s.now, s.wait(s.engine.used()))"},
		{"local/record.go", "life += LongestLife", ""},
	},
	"a_lease_counts_from_the_request": {
		{"local/renewal.go", "return lastSpend(at.Sent,", "return lastSpend(at.Received,"},
	},
	"a_refund_leaves_out_what_has_come_back": {
		{"local/bucket.go", "t.n = min(t.n, max(undrained, lowest))", ""},
	},
	"a_refund_keeps_to_its_window": {
		{"local/change.go", "if !s.engine.lapsed(s.limit, s.now, t.stamp) {", "if true {"},
	},
	"a_parked_lease_keeps_its_deadline": {
		{"local/dormant.go", "s.deadline.set(d.deadline)", "s.deadline.set(Never)"},
	},
	"a_parked_lease_keeps_its_account": {
		{"local/dormant.go", "s.balance.deposit(d.held)", "s.balance.deposit(d.owned)"},
	},
	"a_merge_keeps_the_usage": {
		{"internal/shard/split.go", "sum.Used += shard.Limit.Burst - r.Left - r.Out", "_ = shard"},
	},
}

// refusalMutations each remove one rule that promise 2 rests on.
var refusalMutations = map[string][]edit{
	"a_large_cost_waits_longer": {
		{"local/snapshot.go", "retry = max(retry, s.bulkRetry)", ""},
	},
	"a_lease_that_ran_out_is_refunded": {
		{"local/escrow.go", "r.noteExpired(id, h)", ""},
	},
	"a_lost_reply_is_made_good": {
		{"grant.go", "case callerLeft || step.Err != nil:", "case false:"},
	},
	"a_reset_voids_refunds": {
		{"local/change.go", "case q.Op == Refund && s.wasReset(q.Stamp):", ""},
	},
	"a_refund_cancels_only_its_own_debt": {
		{"local/shares.go", "q.Stamp != 0 && q.Stamp < e.firstAt", "false"},
	},
}

// rareMutations each remove a rule that random runs seldom need, and a worked case does.
var rareMutations = map[string][]edit{
	// A renewal that was on its way when its lease ran out has the rest refunded.
	"a_late_renewal_refunds_nothing": {
		{"local/escrow.go", "case ask.Held > 0:", "case false:"},
	},
	"a_wait_for_leased_tokens_is_short": {
		{"local/reply.go", "v.Retry = min(v.Retry, uncertainRetry)", ""},
	},
	"only_an_exhausted_key_is_rationed": {
		{"local/escrow.go", "if e.flow == 0 || float64(free) >= scarce {", "if overloaded { e.flow = max(e.flow, 1) }; if !overloaded {"},
		{"local/escrow.go", " && float64(free) < max(scarce, float64(l.Burst)/2)", ""},
	},
	"leases_are_recalled": {
		{"hybrid.go", "if !res.verdict.Recall {", "if true {"},
	},
	"memory_denies_nothing_that_a_recall_would_serve": {
		{"local/snapshot.go", "cost > max(s.spare, s.withRecall)+leased", "cost > s.spare+leased"},
	},
	"an_overloaded_key_is_not_recalled_for_long": {
		{"sync/recalls.go", "case r.allows(run):", "case true:"},
	},
	"changes_are_announced": {
		{"change.go", "\tl.announce(c)\n", ""},
	},
	"long_leases_leave_little_unreported": {
		{"local/escrow.go", "most = max(min(most, e.longRoom(l, ask.Unit, free+kept)-kept), need)", ""},
	},
	"a_plan_has_small_leases": {
		{"local/demand.go", "if l.Kind == Calendar {", "if false {"},
	},
	"a_split_waits_for_long_leases": {
		{"local/long.go", "q.Op == Divide && ", "false && "},
	},
	"a_reset_waits_for_reports": {
		{"admin.go", "q.NeedsReports = patient", "q.NeedsReports = patient && false"},
	},
	"a_falling_key_renews_its_long_leases": {
		{"local/long.go", "return after < min(before, parts-1) && ", "return after < min(before, 0) && "},
	},
	"a_node_heeds_a_shorter_life_before_it_asks": {
		{"local/renewal.go", "s.deadline.set(min(s.deadline.get(), lastSpend(now, max(ask.Life, LeaseLife))))", ""},
	},
	"a_place_that_keeps_tokens_is_short": {
		{"local/waitlist.go", "return min(life, max(s.wait(1-unused), ClaimLife))", "return life + 0*Micros(unused)"},
	},
	"a_reset_shortens_places": {
		{"local/change.go", "s.extras.waiters.shorten(s.now)", ""},
	},
	"a_notice_wakes_a_parked_key": {
		{"sync/leases.go", `if len(l.parked) > 0 && name != "" {`, "if false {"},
	},
	"a_lost_message_is_read_from_the_log": {
		{"remote/follower.go", "return tail.Messages[seen:], false", "return tail.Messages[:0*seen], false"},
	},
	"a_gap_in_the_log_is_noticed": {
		{"remote/follower.go", "if gap {", "if gap && false {"},
	},
	"a_silent_log_is_noticed": {
		{"remote/follower.go", "!answered && f.isReliedOn()", "!answered && false"},
	},
	"a_notice_of_a_change_is_sent_again": {
		{"remote/notices.go", "n.add(failed...)", "_ = failed"},
	},
	"waiters_hear_of_refunds": {
		{"change.go", "return surprisesWaiters || ", "return surprisesWaiters && false || "},
	},
	"waiters_distrust_notices_too": {
		{"change.go", "l.waiters.Distrust()", ""},
	},
	"leases_that_save_nothing_are_tried_less": {
		{"hot.go", "needed += req.rule.savings.Caution()", ""},
	},
	"a_portion_lasts_through_an_outage": {
		{"failover.go", "l.link.LastUp(g.Name, l.clock.Now())", "l.clock.Now()"},
	},
	"light_nodes_claim_portions_too": {
		{"local/portions.go", "reply.Demand > 0 || load", "load"},
	},
	"a_share_knows_the_ages_of_its_tokens": {
		{"local/shares.go", "if last.shape == nil {", "if true {"},
	},
	"a_block_stops_leases_under_other_limits": {
		{"sync/renewal.go", "left > 0 && reply.Status == local.Open", "left < 0"},
	},
	"a_block_stops_a_parked_lease": {
		{"sync/parking.go", " || h.Owner.BlockedFor() > 0", ""},
	},
	"a_lift_reaches_the_record_of_its_block": {
		{"block.go", "_ = l.awaitChange(b, l.send(record, local.Request{Op: local.Unblock}, durable))", "_, _ = l, record"},
	},
	"a_new_node_looks_keys_up": {
		{"hybrid.go", "l.consultList(c, items)", ""},
	},
	"the_list_is_put_back": {
		{"sync/mirror.go", "m.Blocks.UnlistAll()", ""},
	},
	"a_node_that_leaves_hands_its_quotas_over": {
		{"sync/mirror.go", "m.Ledger.HandOver()", ""},
	},
	"a_new_node_waits_for_its_first_heartbeat": {
		{"hybrid.go", "l.link.AwaitBeat(&c.budget, res.Target)", ""},
		{"remote/loss.go", " && s.roster.Load() != nil", ""},
	},
	"an_empty_server_is_doubted_after_an_outage": {
		{"remote/loss.go", "pause = max(pause, beat.Young)", ""},
	},
	"a_seed_ends_with_its_period": {
		{"local/change.go", "!lapsed && s.peekExtras().seed == AwaitsSeed", "s.peekExtras().seed == AwaitsSeed"},
	},
	"an_aside_keeps_the_pace": {
		{"local/record.go", "if q.isAside() && now < r.expires {", "if false {"},
	},
}

// A mutation matches source text, so a rename could otherwise disarm it unnoticed.
func TestMutationsApply(t *testing.T) {
	all := maps.Clone(overMutations)
	maps.Copy(all, refusalMutations)
	maps.Copy(all, rareMutations)
	for name, edits := range all {
		t.Run(name, func(t *testing.T) { overlay(t, edits) })
	}
}

// TestMutationsAreCaught builds the library with each mutation, through an overlay that leaves
// the files alone, and expects the tests of its promise to fail.
func TestMutationsAreCaught(t *testing.T) {
	if !*simMutate {
		t.Skip("needs -sim.mutate")
	}
	try := func(mutations map[string][]edit, failure string, tests ...string) {
		caught := regexp.MustCompile(failure + `.*`)
		for name, edits := range mutations {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				args := append([]string{"test", "-overlay", overlay(t, edits), "-vet=off", "-failfast"}, tests...)
				out, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput()
				if err == nil || !caught.Match(out) {
					t.Fatalf("the mutation was not caught:\n%s", out)
				}
				t.Logf("%s", caught.Find(out))
			})
		}
	}
	const inASeed = `seed \d+, at \S+ `
	try(overMutations, inASeed+"("+simOver+"|"+simUnbacked+"|"+simPortions+")", "-run", "^TestSimulation$", ".", "-sim.seeds", "3000")
	try(refusalMutations, inASeed, "-run", "HalfTheLimit|RetryAfter|Charged", ".", "-sim.seeds", "30")
	try(rareMutations, "--- FAIL: ", "-run", "LastReport|LeftOver|Moves|SoonHolds|IsGone|Rationed|LongLease|Steady|IdleWaiters|InAnOutage|Block|SoldAgain|Restore", ".", "../../..", "../../../local")
}

// overlay writes edited copies of files, and returns the file that lists them.
func overlay(t *testing.T, edits []edit) string {
	root, err := filepath.Abs("../../..")
	expect.NoError(t, err)
	dir, copies := t.TempDir(), map[string]string{}
	for _, e := range edits {
		original := filepath.Join(root, e.file)
		from, edited := copies[original]
		if !edited {
			from, copies[original] = original, filepath.Join(dir, strings.ReplaceAll(e.file, "/", "_"))
		}
		text, err := os.ReadFile(from)
		expect.NoError(t, err)
		if n := strings.Count(string(text), e.old); n != 1 {
			t.Fatalf("the mutation is out of date: %s has %q %d times", e.file, e.old, n)
		}
		expect.NoError(t, os.WriteFile(copies[original], []byte(strings.Replace(string(text), e.old, e.new, 1)), 0o600))
	}
	list, err := json.Marshal(map[string]map[string]string{"Replace": copies})
	expect.NoError(t, err)
	path := filepath.Join(dir, "overlay.json")
	expect.NoError(t, os.WriteFile(path, list, 0o600))
	return path
}
