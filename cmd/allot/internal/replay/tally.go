package replay

import (
	"strings"

	"github.com/allot/allot"
	"github.com/allot/allot/rules"
)

const microsPerMinute = 60_000_000

// refusal is what is known of a refused request.
type refusal struct {
	at     int64
	reason allot.Reason // zero for a bad request
	isNew  bool         // whether the old rules allow it
}

// tally counts the requests that meet one rule or list.
type tally struct {
	requests, refused, newlyRefused int64
	reasons                         map[allot.Reason]int64
	keys, refusedKeys               keyCount
	mostRefused, mostNewlyRefused   ranking[string, *history]
}

// meet counts a request.
func (t *tally) meet(key string) {
	t.requests++
	t.keys.add(hashKey(key))
}

// count counts a refusal, whatever its key.
func (t *tally) count(event refusal) {
	t.refused++
	if event.isNew {
		t.newlyRefused++
	}
	if t.reasons == nil {
		t.reasons = map[allot.Reason]int64{}
	}
	t.reasons[event.reason]++
}

// refuse counts a key's refusal.
func (t *tally) refuse(key string, event refusal) {
	t.count(event)
	t.refusedKeys.add(hashKey(key))
	record(&t.mostRefused, key, event.at)
	if event.isNew {
		record(&t.mostNewlyRefused, key, event.at)
	}
}

// ruleTally is a rule's tally, and the limits that its keys need.
type ruleTally struct {
	tally
	needs   *needs
	lastMet int64 // the number of the last request that met it
}

func newRuleTally(r *rules.Rule) *ruleTally { return &ruleTally{needs: newNeeds(r)} }

// history is when a key was refused.
type history struct {
	refused      int64
	first, last  int64
	minute, peak minute
}

type minute struct{ start, refused int64 }

func (h *history) score() int64 { return h.refused }

func record(r *ranking[string, *history], key string, at int64) {
	h := r.byKey[key]
	if h == nil {
		h = &history{first: at}
		r.add(strings.Clone(key), h) // the key is part of a block of the log
	}
	h.refused++
	h.last = at
	if start := at - at%microsPerMinute; start != h.minute.start {
		h.minute = minute{start: start}
	}
	h.minute.refused++
	if h.minute.refused > h.peak.refused {
		h.peak = h.minute
	}
}
