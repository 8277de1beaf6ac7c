package remote

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/allot/allot/internal/untraced"
	"github.com/allot/allot/local"
)

// This file is the calls to the fleet list, which lua/list.lua describes. listentry.go has what
// its entries say.

// listSweep is the most entries of a class that one call removes because they have ended.
const listSweep = 250

var (
	errBadList   = errors.New("the list script's reply is not in the expected form")
	errListStuck = errors.New("earlier calls to the fleet list are still unanswered")
)

// ListCall is one exchange with the fleet list.
type ListCall struct {
	Writes  []Entry
	Lookups []string // ids
	// The list is read from after Place, for up to Page entries.
	Place int64
	Page  int
	Room  int // the most entries of usage that it should keep, in each class

	// The link sets these.
	Node    string
	Lasting bool
}

// ListReply is the list's answer.
type ListReply struct {
	Now   local.Micros
	Epoch int64 // tells the list from one that was lost; zero if it is empty
	Last  int64 // the place of the latest write
	Place int64 // up to which it has been read

	Entries  []Entry // those that were written, looked up or read, as they stand
	Outcomes []WriteOutcome
}

// WriteOutcome is what became of a write.
type WriteOutcome struct {
	Previous Entry // zero if there was none
	Full     bool  // there was no room for it
}

func (s Space) listKeys() []string {
	keys := []string{s.own("list", rootTag), s.own("list:order", rootTag)}
	for _, class := range classNames[1:] {
		keys = append(keys, s.own("list:"+class, rootTag))
	}
	return keys
}

// List makes a call to the fleet list.
func (s *Store) List(ctx context.Context, c ListCall) (ListReply, error) {
	args := []any{s.channel(), c.Node, bit(c.Lasting), c.Room, c.Place, c.Page, len(c.Lookups)}
	for _, id := range c.Lookups {
		args = append(args, id)
	}
	for _, e := range c.Writes {
		args = append(args, e.ID, e.value())
	}
	values, err := s.run(ctx, listScript, s.space.listKeys(), args...).Slice()
	if err != nil {
		return ListReply{}, err
	}
	return decodeList(values, len(c.Writes))
}

func decodeList(values []any, writes int) (reply ListReply, err error) {
	var parts [3][]string
	for i := range min(len(values), len(parts)) {
		items, _ := values[i].([]any)
		for _, item := range items {
			text, _ := item.(string)
			parts[i] = append(parts[i], text)
		}
	}
	head, entries, outcomes := parts[0], parts[1], parts[2]
	if len(head) != 4 || len(outcomes) != writes {
		return reply, errBadList
	}
	for i, number := range []*int64{(*int64)(&reply.Now), &reply.Epoch, &reply.Last, &reply.Place} {
		if *number, err = strconv.ParseInt(head[i], 10, 64); err != nil {
			return reply, errBadList
		}
	}
	for _, text := range entries {
		reply.Entries = append(reply.Entries, parseEntry(text))
	}
	for _, text := range outcomes {
		reply.Outcomes = append(reply.Outcomes, WriteOutcome{parseEntry(text), text == "full"})
	}
	return reply, nil
}

// ListOutage returns why the server of the fleet list is down, or nil.
func (k *Link) ListOutage() error { return k.Outage(k.Space.noticeLog()) }

// AwaitList is [Link.Await] for a reply from the fleet list.
func (k *Link) AwaitList(b *Budget, done <-chan struct{}) error {
	n, err := k.server(k.Space.noticeLog()).current()
	if err != nil && !isClosed(done) {
		return err
	}
	return b.await(done, n)
}

// List makes a call to the fleet list, and waits for it until ctx ends, the server is found to be
// down, or it is long overdue.
func (k *Link) List(ctx context.Context, c ListCall) (ListReply, error) {
	name := k.Space.noticeLog()
	n, err := k.server(name).current()
	if err != nil {
		return ListReply{}, err
	}
	if !n.listCalls.TryAcquire(1) {
		return ListReply{}, errListStuck
	}
	if c.Lookups != nil { // its callers' own requests wait behind it
		n.expectReply(k.Clock.Now())
	}
	var reply ListReply
	done := make(chan struct{})
	go func() { // a client does not stop reading when its context ends
		defer close(done)
		defer n.listCalls.Release(1)
		ctx := untraced.Context(ctx)
		if c.Writes != nil && n.server.eviction.Load() == nil { // they may be all that this node ever sends
			n.server.readEviction(ctx)
		}
		c.Node, c.Lasting = k.Node, n.server.lasting()
		reply, err = k.Backend.List(ctx, c)
		if c.Lookups != nil && (err == nil || isReply(err)) {
			n.silentSince.Store(0)
		}
	}()
	budget := NewBudget(ctx, k.Clock, k.Clock.Now(), max(k.Timeout, BeatEvery))
	if late := budget.await(done, n); late != nil {
		return ListReply{}, late
	}
	if OneKey(err) && !misplaced(err) {
		err = fmt.Errorf("%s is damaged; delete it, and the nodes put its entries back: %w", k.Space.listKeys()[0], err)
		k.damagedKeyLog.Do(func() { k.Log.Warn("allot: Redis cannot use the fleet list", "cause", err.Error()) })
	}
	return reply, err
}
