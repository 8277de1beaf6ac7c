package pushed

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/expect"
)

// play makes changes, and returns the text in force after each: "own" for none, and "!" if
// the change is refused. "-" is a rollback, "-a" one to the text a, "own" an unpush, and
// any other word a push. The clock stands still.
func play(h History, steps string) (History, string) {
	var inForce []string
	for step := range strings.FieldsSeq(steps) {
		plan := PlanPush(step)
		switch {
		case step == "-":
			plan = PlanRollback
		case step == "own":
			plan = PlanUnpush
		case step[0] == '-':
			plan = PlanRollbackTo(Version(step[1:]))
		}
		change, err := plan(h)
		if err != nil {
			inForce = append(inForce, "!")
			continue
		}
		h = h.add(change, time.Unix(1, 0))
		inForce = append(inForce, cmp.Or(h.Latest().Text, "own"))
	}
	return h, strings.Join(inForce, " ")
}

func TestRollbacksGoFurtherBack(t *testing.T) {
	for steps, want := range map[string]string{
		"- own -a":        "! ! !",
		"a b c - - - -":   "a b c b a own !",
		"a b - c - -":     "a b a c a own",
		"a b c d -b - -":  "a b c d b a own",
		"a b - -b -b -":   "a b a b ! a",
		"a b b -":         "a b ! a",
		"a own own - -":   "a own ! a own",
		"a own b - - -":   "a own b own a own",
		"a - b - - -b -a": "a own b own ! b a",
	} {
		_, got := play(nil, steps)
		expect.Equal(t, steps, got, want)
	}
}

func TestRollbackDoesNotGuessWhatIsForgotten(t *testing.T) {
	var h History
	for i := range 2 * maxChanges {
		h, _ = play(h, fmt.Sprint(i))
	}
	expect.Equal(t, "changes", len(h), maxChanges)
	_, got := play(h, strings.Repeat("- ", maxChanges))
	if !strings.HasPrefix(got, "98 97 96") || !strings.HasSuffix(got, "!") || strings.Contains(got, "own") {
		t.Errorf("rollbacks gave %s", got)
	}
}

func TestHistoryIsBoundedInBytes(t *testing.T) {
	large := strings.Repeat("x", maxBytes/3-1)
	h, _ := play(nil, strings.Join([]string{"a" + large, "b" + large, "c" + large, "d" + large, "b" + large}, " "))
	expect.Equal(t, "changes, of which two share a text", len(h), 4)
}

func TestFind(t *testing.T) {
	h := History{{At: 1, Sum: "abc1"}, {At: 2, Sum: "abd2"}, {At: 3}, {At: 4, Sum: "abc1"}}
	for version, want := range map[string]int64{"ABC": 4, "abd2": 2, "ab": 0, "f": 0, "": 0} {
		c, err := h.Find(version)
		if c.At != want || (err != nil) != (want == 0) {
			t.Errorf("%q: got the change at %d and %v, want that at %d", version, c.At, err, want)
		}
	}
}

func TestCopiesMergeInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		var h, merged History
		var copies []History
		for range 1 + random.IntN(2*maxChanges) {
			h, _ = play(h, []string{"a", "b", "c", "-", "own"}[random.IntN(5)])
			copies = append(copies, h)
		}
		for _, i := range random.Perm(len(copies)) {
			merged = merged.merge(copies[i])
		}
		if !slices.Equal(merged, h) {
			t.Fatalf("got %v, want %v", merged, h)
		}
	}
}
