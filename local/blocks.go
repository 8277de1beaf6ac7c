package local

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"
	"unique"
)

// MaxBlocks is the most keys that a fleet can have blocked at once. It remembers as many lifts.
const MaxBlocks = 1 << 17

// Ban is the latest word on whether a key of a rule is blocked. Its times are on Redis's clock.
type Ban struct {
	Subject string // the rule and the key, as the names of their records end
	At      Micros // of two words on a subject, the later stands; zero means now
	For     Micros // zero if it lifts a block
	Ends    Micros // when it and all earlier ones are over, and it can be forgotten; a span if At is zero
	// Limit is that of the record which holds the block too, if any does.
	Limit unique.Handle[Limit]
}

// Blocks is a node's copy of the fleet's bans. It is safe for concurrent use.
type Blocks struct {
	count atomic.Int32 // the length of bans

	mu       sync.RWMutex
	bans     map[string]*knownBan
	lifts    int
	soonest  Micros   // no ban ends before then
	unlisted []string // subjects whose bans the fleet list may lack
}

type knownBan struct {
	at, span, ends Micros
	limit          unique.Handle[Limit]
	until          time.Duration // on the node's clock
	unlisted       bool
}

func (k *knownBan) ban(subject string) Ban { return Ban{subject, k.at, k.span, k.ends, k.limit} }

// Any reports whether anything is known of any subject.
func (b *Blocks) Any() bool { return b.count.Load() > 0 }

// Left returns for how much longer a subject is blocked, and whether there is any word on it.
func (b *Blocks) Left(subject string, now time.Duration) (left time.Duration, known bool) {
	if !b.Any() {
		return 0, false
	}
	b.mu.RLock()
	defer b.mu.RUnlock()
	k := b.bans[subject]
	if k == nil {
		return 0, false
	}
	return k.left(now), true
}

func (k *knownBan) left(now time.Duration) time.Duration {
	if k.until == Never {
		return Never
	}
	return max(k.until-now, 0)
}

// Merge takes in a ban from the fleet list, at a time at which Redis's clock read date. It reports
// whether that is news.
func (b *Blocks) Merge(ban Ban, date Micros, now time.Duration) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if old := b.bans[ban.Subject]; old != nil {
		if old.at >= ban.At {
			old.unlisted = old.unlisted && old.at > ban.At
			return false
		}
		ban.Ends = max(ban.Ends, old.ends)
	}
	b.store(ban, date, now)
	return true
}

// Set makes a ban without the fleet list, as of date. It reports false if there are too many blocks.
func (b *Blocks) Set(ban Ban, date Micros, now time.Duration) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	var previous Ban
	if old := b.bans[ban.Subject]; old != nil {
		previous = old.ban(ban.Subject)
	}
	if previous.For == 0 && ban.For == 0 {
		return true
	}
	if previous.For == 0 && b.isFull() && date >= b.soonest {
		b.sweep(date)
	}
	if previous.For == 0 && b.isFull() {
		return false
	}
	ban.At = max(date, previous.At+1)
	ban.Ends = max(ban.At+ban.For, previous.Ends)
	b.store(ban, ban.At, now)
	return true
}

func (b *Blocks) isFull() bool { return len(b.bans)-b.lifts >= MaxBlocks }

func (b *Blocks) store(ban Ban, date Micros, now time.Duration) {
	b.forget(ban.Subject)
	if ban.For == 0 && b.lifts >= MaxBlocks {
		return
	}
	if ban.For == 0 {
		b.lifts++
	}
	if b.bans == nil {
		b.bans = map[string]*knownBan{}
	}
	k := &knownBan{at: ban.At, span: ban.For, ends: ban.Ends, limit: ban.Limit, until: Never}
	if ban.For < Century {
		k.until = now + min(ban.At+ban.For-date, ban.For).Duration()
	}
	b.bans[ban.Subject], b.soonest = k, min(b.soonest, k.ends)
	b.count.Store(int32(len(b.bans)))
}

func (b *Blocks) forget(subject string) {
	if old := b.bans[subject]; old != nil && old.span == 0 {
		b.lifts--
	}
	delete(b.bans, subject)
	b.count.Store(int32(len(b.bans)))
}

// Live returns how much is left of each block.
func (b *Blocks) Live(now time.Duration) map[string]time.Duration {
	b.mu.RLock()
	defer b.mu.RUnlock()
	live := make(map[string]time.Duration, len(b.bans)-b.lifts)
	for subject, k := range b.bans {
		if left := k.left(now); left > 0 {
			live[subject] = left
		}
	}
	return live
}

// Unlist notes that the fleet list may lack the ban of a subject.
func (b *Blocks) Unlist(subject string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unlist(subject)
}

// UnlistAll notes that it may lack any.
func (b *Blocks) UnlistAll() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for subject := range maps.Keys(b.bans) { // each node in its own order, so that they share the work
		b.unlist(subject)
	}
}

func (b *Blocks) unlist(subject string) {
	if k := b.bans[subject]; k != nil && !k.unlisted {
		k.unlisted = true
		b.unlisted = append(b.unlisted, subject)
	}
}

// TakeUnlisted returns up to most of the bans that the fleet list may lack, and takes them to be
// in it from now on.
func (b *Blocks) TakeUnlisted(most int) (bans []Ban) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(bans) < most && len(b.unlisted) > 0 {
		subject := pop(&b.unlisted)
		if k := b.bans[subject]; k != nil && k.unlisted {
			k.unlisted = false
			bans = append(bans, k.ban(subject))
		}
	}
	return bans
}

// pop takes the first name off a queue, whose memory goes with the last.
func pop(queue *[]string) string {
	first := (*queue)[0]
	*queue = (*queue)[1:]
	if len(*queue) == 0 {
		*queue = nil
	}
	return first
}

// Sweep forgets the bans that are over, and reports whether any is left.
func (b *Blocks) Sweep(date Micros) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sweep(date)
	return b.bans != nil
}

func (b *Blocks) sweep(date Micros) {
	b.soonest = date + Century
	for subject, k := range b.bans {
		if k.ends <= date {
			b.forget(subject)
		} else {
			b.soonest = min(b.soonest, k.ends)
		}
	}
	if len(b.bans) == 0 {
		b.bans = nil
	}
}
