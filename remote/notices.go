package remote

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/internal/untraced"
)

// Notice is one node's word to the others about a record. It only hastens what would happen
// within a second anyway, so it may be lost, late or repeated.
type Notice struct {
	Kind   NoticeKind
	Record string
}

// NoticeKind is what a notice asks for.
type NoticeKind byte

// The kinds, as they are written in a message.
const (
	Recall  NoticeKind = 'r' // a request needs the tokens that are leased: hand them back
	Changed NoticeKind = 'c' // it has been blocked, reset or refunded: ask Redis again
)

const (
	maxUnsent = 4096 // notices; further ones are dropped

	// How long a node waits to subscribe again: after a fault, and after the server refused.
	resubscribeSoon, resubscribeLater = 250 * time.Millisecond, time.Minute
)

// notifier sends and receives a node's notices. A message is the sender's name, and then a
// line for each notice: its kind, followed by the record's name.
type notifier struct {
	link         *Link
	refusedUntil atomic.Int64 // the server is taken to allow no pub/sub until then
	refusal      sync.Once

	mu     sync.Mutex
	unsent []Notice
	sent   chan struct{} // closed when none is left to send; nil if that is so
}

// Notify sends a notice to the other nodes, in the background.
func (k *Link) Notify(notice Notice) {
	n := &k.notifier
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.unsent) < maxUnsent {
		n.unsent = append(n.unsent, notice)
	}
	if n.sent == nil {
		n.sent = make(chan struct{})
		go n.send()
	}
}

// CanNotify reports whether notices are thought to reach the other nodes.
func (k *Link) CanNotify() bool { return int64(k.Clock.Now()) >= k.notifier.refusedUntil.Load() }

// send puts the notices that queued during each round trip in the next.
func (n *notifier) send() {
	for batch := n.nextBatch(); batch != nil; batch = n.nextBatch() {
		var message strings.Builder
		message.WriteString(n.link.Node)
		for _, notice := range batch {
			message.WriteString("\n" + string(notice.Kind) + notice.Record)
		}
		n.noteIfRefused(n.link.Backend.Broadcast(untraced.Context(context.Background()), message.String()))
	}
}

func (n *notifier) nextBatch() []Notice {
	n.mu.Lock()
	defer n.mu.Unlock()
	batch := n.unsent
	n.unsent = nil
	if batch == nil {
		close(n.sent)
		n.sent = nil
	}
	return batch
}

// FlushNotices waits until the notices so far have been sent, or giveUp is closed.
func (k *Link) FlushNotices(giveUp <-chan struct{}) {
	k.notifier.mu.Lock()
	sent := k.notifier.sent
	k.notifier.mu.Unlock()
	if sent == nil {
		return
	}
	select {
	case <-sent:
	case <-giveUp:
	}
}

// listen keeps the node subscribed until it leaves. While every server is down, the heartbeats
// are the only probes.
func (n *notifier) listen() {
	k := n.link
	for k.open.Err() == nil {
		pause := resubscribeSoon
		if k.anyServerUp() {
			if err := k.Backend.Listen(untraced.Context(k.open), n.receive); n.noteIfRefused(err) {
				pause = resubscribeLater
			}
		}
		select {
		case <-time.After(k.Clock.Jitter(pause)):
		case <-k.open.Done():
		}
	}
}

func (n *notifier) receive(message string) {
	sender, notices, _ := strings.Cut(message, "\n")
	if sender == n.link.Node {
		return
	}
	for line := range strings.SplitSeq(notices, "\n") {
		if line != "" {
			n.link.OnNotice(Notice{NoticeKind(line[0]), line[1:]})
		}
	}
}

// noteIfRefused reports whether err says that the server will have no pub/sub from this node, and
// logs that once.
func (n *notifier) noteIfRefused(err error) bool {
	if !refusesCommand(err) {
		return false
	}
	n.refusedUntil.Store(int64(n.link.Clock.Now() + 2*resubscribeLater))
	n.refusal.Do(func() {
		n.link.Log.Warn("allot: Redis refuses pub/sub, so leases are not recalled, and a block, reset or refund takes up to 1 s to reach other nodes",
			"cause", err.Error(), "needs", "+publish +subscribe &"+n.link.Space.channel())
	})
	return true
}
