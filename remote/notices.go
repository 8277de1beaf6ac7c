package remote

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/internal/untraced"
)

// Notice is one node's word to the others about a record. No limit rests on it, so it may be
// lost, late or repeated.
type Notice struct {
	Kind   NoticeKind
	Record string
}

// NoticeKind is what a notice asks for.
type NoticeKind byte

// The kinds, as they are written in a message.
const (
	Recall     NoticeKind = 'r' // a request needs the tokens that are leased: hand them back
	RecallLong NoticeKind = 'l' // a request must know of the long leases: hand those back
	Outdated   NoticeKind = 'o' // much less is left of it: renew a long lease
	Changed    NoticeKind = 'c' // it has been blocked, reset or refunded: ask Redis again
	Report     NoticeKind = 'p' // it holds a RollCall: say what is spent of its records, and answer
	Listed     NoticeKind = 'f' // it names no record: the fleet list has changed
	Missed     NoticeKind = 'm' // it names no record: any may have changed
)

const (
	maxUnsent  = 4096 // notices; further ones become a single Missed
	maxMessage = 128  // notices

	// resendAfter is about how long a node waits before it sends notices again.
	resendAfter = 100 * time.Millisecond
)

// Message is some notices from one node, and their number in the fleet's log. Its text is the
// sender's name, and then a line for each notice: its kind, followed by the record's name.
type Message struct {
	Number int64
	Text   string
}

// notifier sends a node's notices. follower.go receives those of the others.
type notifier struct {
	link         *Link
	refusedUntil atomic.Int64 // the server is taken to allow no pub/sub until then
	refusal      sync.Once

	mu      sync.Mutex
	unsent  []Notice
	next    chan struct{} // closed once those have been tried; nil if there are none
	current chan struct{} // the same of those that are on their way
}

// Notify sends a notice to the other nodes, in the background.
func (k *Link) Notify(notice Notice) { k.notifier.add(notice) }

func (n *notifier) add(notices ...Notice) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.unsent = append(n.unsent, notices...)
	if len(n.unsent) > maxUnsent {
		n.unsent = append(n.unsent[:maxUnsent], Notice{Kind: Missed})
	}
	if n.next != nil {
		return
	}
	n.next = make(chan struct{})
	if n.current == nil {
		go n.send()
	}
}

// CanNotify reports whether notices are thought to reach the other nodes at once.
func (k *Link) CanNotify() bool { return int64(k.Clock.Now()) >= k.notifier.refusedUntil.Load() }

// send puts the notices that queued during each round trip in the next. It keeps trying those
// about changes, without which a waiter could sleep through a reset.
func (n *notifier) send() {
	k := n.link
	for batch := n.nextBatch(); batch != nil; batch = n.nextBatch() {
		failed := slices.DeleteFunc(n.post(batch), func(notice Notice) bool { return notice.Kind != Changed && notice.Kind != Missed })
		if len(failed) > 0 && k.sleep(k.Clock.Jitter(resendAfter)) {
			n.add(failed...)
		}
	}
}

// post adds notices to the log, and returns those that it could not.
func (n *notifier) post(notices []Notice) (failed []Notice) {
	k := n.link
	for len(notices) > 0 && k.Up(k.Space.noticeLog()) {
		var text strings.Builder
		text.WriteString(k.Node)
		count := min(len(notices), maxMessage)
		for _, notice := range notices[:count] {
			text.WriteString("\n" + string(notice.Kind) + notice.Record)
		}
		err := k.Backend.Broadcast(untraced.Context(context.Background()), text.String())
		if refused := n.noteIfRefused(err); err != nil && !refused {
			break
		}
		notices = notices[count:]
	}
	return notices
}

// nextBatch ends the last batch, and returns the next or nil.
func (n *notifier) nextBatch() []Notice {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.current != nil {
		close(n.current)
	}
	batch := n.unsent
	n.unsent, n.current, n.next = nil, n.next, nil
	return batch
}

// AwaitNotices waits until the notices so far have been tried, for as long as the budget lasts.
func (k *Link) AwaitNotices(b *Budget) {
	n := &k.notifier
	n.mu.Lock()
	tried := n.next
	if tried == nil {
		tried = n.current
	}
	n.mu.Unlock()
	if tried != nil {
		_ = k.Await(b, k.Space.noticeLog(), tried) // they go on in the background
	}
}

// noteIfRefused reports whether err says that the server will have no pub/sub from this node, and
// logs that once.
func (n *notifier) noteIfRefused(err error) bool {
	if !errors.Is(err, errNotPublished) && !refusesCommand(err) {
		return false
	}
	n.refusedUntil.Store(int64(n.link.Clock.Now() + 2*resubscribeLater))
	n.refusal.Do(func() {
		n.link.Log.Warn("allot: Redis refuses pub/sub, so only busy keys are leased, leases are not recalled, "+
			"and a block, reset or refund takes up to 1 s to reach other nodes",
			"cause", err.Error(), "needs", "+publish +subscribe &"+string(n.link.Space)+"*")
	})
	return true
}
