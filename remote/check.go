package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/allot/allot/internal/untraced"
	"github.com/allot/allot/local"
)

// pingTimeout leaves a client time to finish its retries and name the cause.
const pingTimeout = 5 * time.Second

// Ping checks every primary, and that a round trip to it fits the timeout. It returns
// [ErrEvicts] only if nothing else is wrong.
func (k *Link) Ping(ctx context.Context) error {
	limit := max(pingTimeout, k.Timeout)
	bounded, cancel := context.WithTimeoutCause(untraced.Context(ctx), limit, fmt.Errorf("no reply in %v", limit))
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- k.ping(bounded) }() // a client does not stop reading when its context ends
	select {
	case err := <-result:
		return err
	case <-bounded.Done():
		return context.Cause(bounded)
	}
}

func (k *Link) ping(ctx context.Context) error {
	for _, s := range *k.servers.Load() {
		s.recheckEviction()
	}
	verdict := k.Backend.Check(ctx)
	if verdict != nil && !errors.Is(verdict, ErrEvicts) {
		return verdict
	}
	for _, server := range k.Backend.Servers() {
		quickest := local.Never
		for try := 0; try < 3 && quickest > k.Timeout; try++ {
			start := k.Clock.Now()
			if _, err := k.Backend.Beat(ctx, server, Pulse{Node: "ping", Role: Outsider}); err != nil { // no node has that name
				return err
			}
			quickest = min(quickest, k.Clock.Now()-start)
		}
		if quickest > k.Timeout {
			return fmt.Errorf("a round trip takes %v, and the timeout is %v; see WithTimeout", quickest.Round(time.Millisecond), k.Timeout)
		}
	}
	return verdict
}

// Check runs every command that the scripts need on every primary, tries their arithmetic,
// and reads the eviction policy.
func (s *Store) Check(ctx context.Context) error {
	unmapped := s.RefreshTopology(ctx, true)
	if unmapped != nil && !isReply(unmapped) { // if the server refused something, the check can name it
		return unmapped
	}
	var evicts error
	for _, server := range s.Servers() {
		key, where := s.space.own("check", server.Tag), ""
		if server.Addr != "" {
			where = server.Addr + ": "
		}
		err := s.run(ctx, checkScript, []string{key}).Err()
		if err == nil {
			err = s.checkArithmetic(ctx, key+"sum")
		}
		if err != nil {
			return fmt.Errorf("%s%w", where, err)
		}
		if eviction, _ := s.Eviction(ctx, server); eviction.danger() != "" { // a server need not tell
			evicts = fmt.Errorf("%w: %s%s", ErrEvicts, where, eviction.danger())
		}
	}
	return cmp.Or(unmapped, evicts)
}

// checkArithmetic has the record script work with products above 2^63, and compares its
// answer with Go's. A Peek writes nothing.
func (s *Store) checkArithmetic(ctx context.Context, key string) error {
	limit := &local.Limit{Kind: local.TokenBucket, N: 999_999_937, Per: local.Day, Burst: 1, Queue: 1}
	waiters := &local.Waiters{Runs: []local.Run{{Cost: 200_000_000, Count: 2}}}
	step := &Step{Name: key, Request: local.Request{Op: local.Peek, Limit: limit, Cost: 1, Waiters: waiters}}
	command := &Command{Steps: []*Step{step}}
	s.Exec(ctx, []*Command{command})
	if err := errors.Join(command.Err, step.Err); err != nil {
		return err
	}
	if want := new(local.Record).Apply(step.Reply.Now, &step.Request); step.Reply != want {
		return fmt.Errorf("the server's Lua gets sums wrong: a wait of %d µs came out as %d", want.Retry, step.Reply.Retry)
	}
	return nil
}
