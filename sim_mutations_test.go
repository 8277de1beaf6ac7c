package allot_test

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var simMutate = flag.Bool("sim.mutate", false, "check that the simulation fails when a rule of the protocol is removed")

// simEdit replaces text that occurs once in a file.
type simEdit struct{ file, old, new string }

// simMutations each remove one rule that promise 1 rests on.
var simMutations = map[string][]simEdit{
	// Leased tokens are charged at once, so the limit refills behind them.
	"escrow": {
		{"local/record.go", "return l.Burst - r.engine.used() - r.escrow.total() }", "return l.Burst - r.engine.used() }"},
		{"local/record.go", "r.engine.charge(l, when, tokens{n: spent})", ""},
		{"local/record.go", "r.leases().hold(q.Lease.ID, spent, now+LeaseLife)",
			"r.leases().hold(q.Lease.ID, spent, now+LeaseLife); r.engine.charge(l, now, tokens{n: spent})"},
		{"local/escrow.go", "r.engine.charge(l, now, tokens{n: h.tokens - reply.Kept - back})", "r.engine.credit(l, now, tokens{n: back})"},
		{"local/escrow.go", "left := r.left(l) - reply.Kept", "left := r.left(l)"},
		{"local/escrow.go", "e.put(ask.ID, h)", "e.put(ask.ID, h); r.engine.charge(l, now, tokens{n: reply.Granted})"},
	},
	// Redis says only whether it knows the lease.
	"kept_is_counted": {
		{"local/escrow.go", "h.tokens = reply.Kept + reply.Granted", "h.tokens = reply.Kept + reply.Granted; if known { reply.Kept = ask.Held }"},
	},
	"node_drops_what_was_not_kept": {
		{"local/renewal.go", "dropped := s.sent.Held - reply.Kept", "dropped := int64(0)"},
	},
	"only_the_latest_reply_counts": {
		{"local/renewal.go", "seq != s.sent.Seq || ", ""},
		{"sync/renewal.go", "if h.flight != f {", "if false {"},
	},
	"only_the_latest_renewal_counts": {
		{"local/escrow.go", "if known && ask.Seq <= h.seq {", "if false {"},
	},
	// A lease that asks for nothing more, or is given nothing more, ends sooner.
	"expiry_is_never_shortened": {
		{"local/escrow.go", "e.put(ask.ID, h)", "if reply.Granted == 0 { h.expires = now + LeaseLife/10 }; e.put(ask.ID, h)"},
	},
	"credit_is_at_most_the_escrow": {
		{"local/escrow.go", "back := min(ask.Back, h.tokens-reply.Kept)",
			"back := min(ask.Back, h.tokens-reply.Kept); r.engine.credit(l, now, tokens{n: ask.Back - back})"},
	},
	// Tokens that are offered back stay in the hand until the reply.
	"spending_stops_before_the_offer": {
		{"local/renewal.go", "ask.Seq, ask.Held, now", "ask.Seq, ask.Held, now; s.add(ask.Back); s.sent.Held += ask.Back"},
	},
	"ids_are_never_reused": {
		{"hot.go", "lim.newID()", "lim.node"},
	},
	"a_key_outlives_its_leases": {
		{"local/record.go", "life := r.engine.life(l, now, r.escrow.total())", "life := r.engine.life(l, now, 0)"},
		{"local/record.go", "life += LeaseLife", ""},
	},
	"a_lease_counts_from_the_request": {
		{"local/renewal.go", "t.deadline = at.Sent + life", "t.deadline = at.Received + life"},
	},
	// AllowAll takes and refunds.
	"AllowAll_holds": {
		{"question.go", "request.Op, request.Lease.ID = local.Hold, c.member", ""},
	},
}

// TestSimulationCatchesMutations builds the library with each mutation, through an
// overlay that leaves the files alone, and expects the simulation to find created tokens.
func TestSimulationCatchesMutations(t *testing.T) {
	if !*simMutate {
		t.Skip("needs -sim.mutate")
	}
	caught := regexp.MustCompile(`seed \d+, at \S+ (` + simOver + `|` + simUnbacked + `).*`)
	for name, edits := range simMutations {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			out, err := exec.CommandContext(t.Context(), "go", "test", "-overlay", simOverlay(t, edits), "-vet=off",
				"-run", "^TestSimulation$", "-failfast", ".", "-sim.seeds", "3000").CombinedOutput()
			if err == nil || !caught.Match(out) {
				t.Fatalf("no created token was found:\n%s", out)
			}
			t.Logf("%s", caught.Find(out))
		})
	}
}

// simOverlay writes edited copies of files, and returns the overlay that lists them.
func simOverlay(t *testing.T, edits []simEdit) string {
	dir, copies := t.TempDir(), map[string]string{}
	for _, e := range edits {
		from, edited := copies[e.file]
		if !edited {
			from, copies[e.file] = e.file, filepath.Join(dir, strings.ReplaceAll(e.file, "/", "_"))
		}
		text, err := os.ReadFile(from)
		must(t, err)
		if n := strings.Count(string(text), e.old); n != 1 {
			t.Fatalf("the mutation is out of date: %s has %q %d times", e.file, e.old, n)
		}
		must(t, os.WriteFile(copies[e.file], []byte(strings.Replace(string(text), e.old, e.new, 1)), 0o600))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": copies})
	must(t, err)
	path := filepath.Join(dir, "overlay.json")
	must(t, os.WriteFile(path, overlay, 0o600))
	return path
}
