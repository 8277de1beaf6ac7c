package remote

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/internal/untraced"
)

const (
	// The log keeps so many messages, for so long after it was last used.
	logMessages, logLife = 256, time.Minute

	// A node that relies on notices reads the log every readEvery, and gives each read as long for
	// its answer. The two spans make less than a second.
	readEvery     = 443 * time.Millisecond
	idleReadEvery = logLife / 3

	// How long a node waits to subscribe again: after a fault, and after the server refused.
	resubscribeSoon, resubscribeLater = 250 * time.Millisecond, time.Minute
)

// LogTail is the end of the fleet's log of notices.
type LogTail struct {
	Last     int64    // the number of the latest message
	Messages []string // the texts after the reader's last, or fewer if some are no longer kept
}

// follower receives the notices of other nodes. A subscription brings them at once, but may die
// without a sign. So a node that relies on them also reads the log, and within a second either
// has each notice or knows that it may have missed some.
type follower struct {
	link        *Link
	subscribed  atomic.Bool
	caughtUp    atomic.Bool  // whether reads are being answered
	reliedUntil atomic.Int64 // on the node's clock
	stuck       atomic.Int32 // reads that are under way
	wake        chan struct{}

	mu              sync.Mutex
	cursor          int64 // the node has every message up to this number; zero before the first read
	round, answered int64 // the latest read, and the latest that was answered
}

// HasNotices reports whether the node may rely on notices.
func (k *Link) HasNotices() bool {
	return k.follower.subscribed.Load() && k.follower.caughtUp.Load() && k.CanNotify()
}

// RelyOnNotices sees to it that, for a span from now, the node is given within a second each
// notice that is sent, or else a [Missed].
func (k *Link) RelyOnNotices(span time.Duration) {
	f, now := &k.follower, k.Clock.Now()
	for {
		old := f.reliedUntil.Load()
		if int64(now+span) <= old {
			return
		}
		if f.reliedUntil.CompareAndSwap(old, int64(now+span)) {
			if old <= int64(now) {
				signal(f.wake)
			}
			return
		}
	}
}

func (f *follower) isReliedOn() bool { return int64(f.link.Clock.Now()) < f.reliedUntil.Load() }

// readLog reads the log until the node leaves: often while that is relied on, and otherwise only
// to keep its place.
func (f *follower) readLog() {
	k := f.link
	for {
		if !f.isReliedOn() && (f.caughtUp.Load() || !f.subscribed.Load()) {
			select {
			case <-f.wake:
			case <-time.After(idleReadEvery):
			case <-k.open.Done():
				return
			}
		}
		round, after := f.beginRound()
		if k.Up(k.Space.noticeLog()) && f.stuck.Load() < maxStuck && k.CanNotify() {
			f.stuck.Add(1)
			go f.read(round, after)
		}
		if !k.sleep(readEvery) {
			return
		}
		if answered := f.endRound(); !answered && f.isReliedOn() {
			k.OnNotice(Notice{Kind: Missed})
		}
	}
}

// beginRound returns the number of the next read, and where it starts.
func (f *follower) beginRound() (round, after int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.round++
	return f.round, f.cursor
}

// endRound reports whether the latest read has been answered.
func (f *follower) endRound() (answered bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.caughtUp.Store(f.answered == f.round)
	return f.answered == f.round
}

func (f *follower) read(round, after int64) {
	defer f.stuck.Add(-1)
	k := f.link
	tail, err := k.Backend.ReadNotices(untraced.Context(k.open), after)
	if err != nil {
		return
	}
	unseen, gap := f.catchUp(round, after, tail)
	if gap {
		k.OnNotice(Notice{Kind: Missed})
	}
	for _, text := range unseen {
		f.deliver(text)
	}
}

// catchUp takes in the answer to a read. It returns the messages that the subscription has not
// brought, and whether any are gone.
func (f *follower) catchUp(round, after int64, tail LogTail) (unseen []string, gap bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if round != f.round { // it is late, and the next starts where it did
		return nil, false
	}
	f.answered = round
	f.caughtUp.Store(true)
	if after+int64(len(tail.Messages)) != tail.Last {
		gap = f.cursor != 0 && (tail.Last < after || f.cursor < tail.Last)
		f.cursor = tail.Last
		return nil, gap
	}
	seen := min(max(f.cursor-after, 0), int64(len(tail.Messages)))
	f.cursor = max(f.cursor, tail.Last)
	return tail.Messages[seen:], false
}

// listen keeps the node subscribed until it leaves. While the server is down, the heartbeats are
// the only probes. One must also have been answered first: see lua/beat.lua.
func (f *follower) listen() {
	k := f.link
	for open := true; open; {
		pause := resubscribeSoon
		switch s := k.server(k.Space.noticeLog()); {
		case s.session.Load() == nil:
		case s.roster.Load() == nil:
			pause = firstProbe
		default:
			err := k.Backend.Listen(untraced.Context(k.open), f.confirm, f.receive)
			f.subscribed.Store(false)
			if k.notifier.noteIfRefused(err) {
				pause = resubscribeLater
			}
		}
		open = k.sleep(k.Clock.Jitter(pause))
	}
}

// confirm notes that the subscription is alive.
func (f *follower) confirm() {
	if !f.subscribed.Swap(true) {
		signal(f.wake)
	}
}

// receive takes a message from the subscription.
func (f *follower) receive(m Message) {
	f.mu.Lock()
	if m.Number == f.cursor+1 {
		f.cursor++
	}
	f.mu.Unlock()
	f.deliver(m.Text)
}

func (f *follower) deliver(text string) {
	sender, notices, _ := strings.Cut(text, "\n")
	if sender == f.link.Node {
		return
	}
	for line := range strings.SplitSeq(notices, "\n") {
		if line != "" {
			f.link.OnNotice(Notice{NoticeKind(line[0]), line[1:]})
		}
	}
}
