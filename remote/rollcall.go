package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot/internal/untraced"
	"github.com/allot/allot/local"
)

// A roll call asks every node to report what it has spent of some records, and tells the asker when
// all have. A record cannot tell that: a lease that has reported looks like one that has not. Each
// node answers by using a short-lived record of its own. A notice in return would reach all nodes
// but a Transient asker.

// answerLimit is that of a node's answer.
var answerLimit = &local.Limit{Kind: local.SlidingWindow, N: 1, Burst: 1, Per: 2 * local.Second}

const (
	// An asker looks at the answers after firstRollPause, and then ever less often.
	firstRollPause = 500 * time.Microsecond
	// callAgainAfter is when a roll call is repeated for the live nodes that have not answered it.
	// They may have had no subscription, or have been unable to report.
	callAgainAfter = 500 * time.Millisecond
)

// RollCall is one node's request for the reports of all.
type RollCall struct {
	ID      string // never used again
	Records []string
}

// nodeLister is a [Backend] on which a roll can be called.
type nodeLister interface {
	LiveNodes(ctx context.Context, s Server) ([]string, error)
}

// LiveNodes returns those whose heartbeats a server has lately had.
func (s *Store) LiveNodes(ctx context.Context, server Server) ([]string, error) {
	nodes, err := s.run(ctx, nodesScript, []string{s.space.own("fleet", server.Tag)}).StringSlice()
	return nodes, redact(err)
}

// answer names the record of a node's answer. It is on the server that carries the notices.
func (s Space) answer(id, node string) string { return s.own("roll:"+id+"."+node, rootTag) }

// CallRoll returns nil once this node, and each that is alive by its heartbeat, has reported.
// It gives up only when ctx ends, or the server that carries the notices is away.
//
// Where that refuses pub/sub, no lease is a long one. So it waits until all have been renewed.
func (k *Link) CallRoll(ctx context.Context, call RollCall) error {
	if err := k.awaitFleet(ctx); err != nil {
		return err
	}
	began := k.Clock.Now()
	k.sendRollCall(call, nil)
	absent, err := k.liveNodes(ctx)
	if err != nil {
		return err
	}
	if !slices.Contains(absent, k.Node) {
		absent = append(absent, k.Node)
	}
	for {
		absent, err = k.awaitAnswers(ctx, call.ID, absent)
		if err == nil && len(absent) > 0 {
			absent, err = k.withoutDead(ctx, absent)
		}
		allRenewed := !k.CanNotify() && k.Clock.Now()-began >= local.LeaseLife.Duration()
		switch {
		case err != nil:
			return fmt.Errorf("the nodes %v have not reported: %w", absent, err)
		case len(absent) == 0 || allRenewed:
			return nil
		}
		k.sendRollCall(call, absent)
	}
}

// withoutDead returns those of some nodes that are still alive or, with an error, all of them.
func (k *Link) withoutDead(ctx context.Context, nodes []string) ([]string, error) {
	live, err := k.liveNodes(ctx)
	if err != nil {
		return nodes, err
	}
	return slices.DeleteFunc(nodes, func(node string) bool { return node != k.Node && !slices.Contains(live, node) }), nil
}

// awaitFleet waits until the fleet record can be believed. Just after an outage, it lacks the nodes
// whose probes have yet to get through.
func (k *Link) awaitFleet(ctx context.Context) error {
	s := k.server(k.Space.noticeLog())
	s.mu.Lock()
	ended := s.outage.ended
	s.mu.Unlock()
	if wait := ended + BeatEvery - k.Clock.Now(); ended > 0 && wait > 0 {
		b := NewBudget(ctx, k.Clock, k.Clock.Now(), wait)
		b.Pause(wait)
	}
	return ctx.Err()
}

// liveNodes reads the fleet record, which is fresher than what the last heartbeat said.
func (k *Link) liveNodes(ctx context.Context) ([]string, error) {
	lister, ok := k.Backend.(nodeLister)
	if !ok {
		return nil, errors.ErrUnsupported
	}
	b := k.Budget(ctx, k.Clock.Now())
	if err := k.Await(&b, "", k.mapped); err != nil {
		return nil, err
	}
	var nodes []string
	var failure error
	done := make(chan struct{})
	go func() {
		defer close(done)
		nodes, failure = lister.LiveNodes(untraced.Context(ctx), k.server(k.Space.noticeLog()).place())
	}()
	// It may need a new connection, and so outlast the timeout. It is waited for while Redis answers other calls.
	for pause := b.Left() / 5; ; {
		select {
		case <-done:
			return nodes, failure
		case <-time.After(pause):
		}
		b = k.Budget(ctx, k.Clock.Now())
		if err := cmp.Or(k.Wait(&b, k.peekAnswer("none", k.Node, k.Clock.Now())), ctx.Err()); err != nil {
			return nil, err
		}
	}
}

// peekAnswer starts to look at a node's answer to a roll call.
func (k *Link) peekAnswer(id, node string, now time.Duration) *Pending {
	peek := NewPending()
	peek.Add(k.Space.answer(id, node), &local.Request{Op: local.Peek, Limit: answerLimit, Cost: 1})
	k.Send(peek, now)
	return peek
}

// awaitAnswers looks at the answers of some nodes until the roll call is due to be repeated. It
// returns those who have given none.
func (k *Link) awaitAnswers(ctx context.Context, id string, nodes []string) (absent []string, err error) {
	round := NewBudget(ctx, k.Clock, k.Clock.Now(), callAgainAfter)
	for len(nodes) > 0 && round.Left() > 0 {
		waited := callAgainAfter - round.Left()
		if !round.Pause(max(waited/8, firstRollPause)) {
			return nodes, ctx.Err()
		}
		nodes = k.unanswered(ctx, id, nodes)
		if err := k.Outage(k.Space.noticeLog()); err != nil {
			return nodes, err
		}
	}
	return nodes, nil
}

// unanswered returns those of the nodes whose answers Redis does not show within the timeout.
func (k *Link) unanswered(ctx context.Context, id string, nodes []string) (absent []string) {
	now, peeks := k.Clock.Now(), make([]*Pending, len(nodes))
	for i, node := range nodes {
		peeks[i] = k.peekAnswer(id, node, now)
	}
	b := k.Budget(ctx, now)
	for i, p := range peeks {
		if k.Wait(&b, p) != nil || p.Steps[0].Err != nil || p.Steps[0].Reply.Left > 0 {
			absent = append(absent, nodes[i])
		}
	}
	return absent
}

// sendRollCall sends it to some nodes, which may include this one, or to all if none is named.
// Its text is "id|node node|record record".
func (k *Link) sendRollCall(call RollCall, to []string) {
	records := make([]string, len(call.Records))
	for i, record := range call.Records {
		records[i] = record[len(k.Space):] // which leaves no white space
	}
	notice := Notice{Kind: Report, Record: call.ID + "|" + strings.Join(to, " ") + "|" + strings.Join(records, " ")}
	if k.CanNotify() {
		k.Notify(notice)
	}
	k.OnNotice(notice)
}

// ReadRollCall returns the roll call in a notice of the kind [Report], if that is for this node.
func (k *Link) ReadRollCall(notice Notice) (call RollCall, ok bool) {
	id, rest, _ := strings.Cut(notice.Record, "|")
	to, records, _ := strings.Cut(rest, "|")
	if to != "" && !slices.Contains(strings.Fields(to), k.Node) {
		return RollCall{}, false
	}
	call.ID = id
	for record := range strings.FieldsSeq(records) {
		call.Records = append(call.Records, string(k.Space)+record)
	}
	return call, true
}

// AnswerRoll tells the asker of a roll call that this node has reported. It does not wait.
func (k *Link) AnswerRoll(id string) {
	p := NewPending()
	p.Add(k.Space.answer(id, k.Node), &local.Request{Op: local.Take, Limit: answerLimit, Cost: 1})
	k.Send(p, k.Clock.Now())
}
