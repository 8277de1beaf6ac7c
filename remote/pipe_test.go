package remote_test

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allot/allot/remote"
)

// stalledPipe is a pipe whose three workers are each waiting for a reply.
type stalledPipe struct {
	*remote.Pipe
	t       *testing.T
	replies chan struct{}

	mu      sync.Mutex
	batches []int
	done    map[*remote.Call]int
}

func withStalledPipe(t *testing.T, test func(*testing.T, *stalledPipe)) {
	synctest.Test(t, func(t *testing.T) {
		p := &stalledPipe{t: t, replies: make(chan struct{}), done: map[*remote.Call]int{}}
		p.Pipe = remote.NewPipe(func(batch []*remote.Call) {
			<-p.replies
			p.mu.Lock()
			defer p.mu.Unlock()
			p.batches = append(p.batches, len(batch))
		}, runtime.Gosched)
		defer p.Close(remote.ErrPipeClosed)
		for range 3 {
			p.send()
			time.Sleep(time.Millisecond) // so that the next does not wait for it
		}
		test(t, p)
	})
}

func (p *stalledPipe) finish(c *remote.Call) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done[c]++
}

func (p *stalledPipe) send() *remote.Call {
	c := &remote.Call{Done: p.finish}
	must(p.t, p.Send(c))
	return c
}

// resume lets the workers finish, and checks the sizes of all their batches
// and that each of so many calls was done once.
func (p *stalledPipe) resume(calls int, batches ...int) {
	p.t.Helper()
	close(p.replies)
	synctest.Wait()
	if slices.Sort(p.batches); !slices.Equal(p.batches, batches) || len(p.done) != calls {
		p.t.Errorf("%d calls done in the batches %v; want %d in %v", len(p.done), p.batches, calls, batches)
	}
	for _, times := range p.done {
		if times != 1 {
			p.t.Errorf("a call was done %d times", times)
		}
	}
}

func TestPipeBatchesWhatQueuedMeanwhile(t *testing.T) {
	withStalledPipe(t, func(_ *testing.T, p *stalledPipe) {
		for range 600 {
			p.send()
		}
		p.resume(603, 1, 1, 1, 88, 256, 256)
	})
}

func TestASmallBatchWaitsOnAQuickLinkButNotForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		left, replies := make(chan int, 3), make(chan struct{})
		p := remote.NewPipe(func(batch []*remote.Call) {
			if batch[0].Key != "quick" {
				left <- len(batch)
				<-replies
			}
		}, runtime.Gosched)
		defer p.Close(remote.ErrPipeClosed)
		defer close(replies)
		must(t, p.Send(&remote.Call{Key: "quick", Done: func(*remote.Call) {}}))
		synctest.Wait()
		for i, step := range []struct{ send, leave int }{{3, 3}, {15, 0}, {1, 16}, {1, 0}, {0, 1}} {
			if i == 4 {
				time.Sleep(3 * time.Millisecond)
			}
			var calls []*remote.Call
			for range step.send {
				calls = append(calls, &remote.Call{Done: func(*remote.Call) {}})
			}
			if len(calls) > 0 {
				must(t, p.Send(calls...))
			}
			synctest.Wait()
			got := 0
			if len(left) > 0 {
				got = <-left
			}
			if got != step.leave {
				t.Fatalf("step %d: %d calls left, want %d", i, got, step.leave)
			}
		}
	})
}

func TestNoCallWaitsForAnotherOnASlowLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const trip = 60 * time.Millisecond
		p := remote.NewPipe(func([]*remote.Call) { time.Sleep(trip) }, runtime.Gosched)
		defer p.Close(remote.ErrPipeClosed)
		done := make(chan *remote.Call, 2)
		send := func() {
			must(t, p.Send(&remote.Call{Done: func(c *remote.Call) { done <- c }}))
			synctest.Wait()
		}
		for range 2 { // from the start, and once the link is known
			start := time.Now()
			send()
			send()
			if _, _ = <-done, <-done; time.Since(start) != trip {
				t.Errorf("two calls took %v", time.Since(start))
			}
		}
	})
}

// refusal is an error reply.
type refusal string

func (r refusal) Error() string { return string(r) }
func (refusal) RedisError()     {}

func TestPipePutsOffACallWhoseSlotIsMoving(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := remote.NewPipe(func(batch []*remote.Call) {
			for _, c := range batch {
				if c.Key == "moving" {
					c.Err = refusal("TRYAGAIN Multiple keys request during rehashing of slot")
				}
			}
		}, runtime.Gosched)
		defer p.Close(remote.ErrPipeClosed)
		start, done := time.Now(), make(chan *remote.Call, 2)
		finish := func(c *remote.Call) { done <- c }
		must(t, p.Send(&remote.Call{Key: "moving", Done: finish}, &remote.Call{Key: "settled", Done: finish}))
		if c := <-done; c.Key != "settled" || time.Since(start) > 0 {
			t.Errorf("%s was done first, after %v", c.Key, time.Since(start))
		}
		if c := <-done; !remote.OneKey(c.Err) || time.Since(start).Round(time.Second) != 5*time.Second {
			t.Errorf("it gave up after %v, with %v", time.Since(start), c.Err)
		}
	})
}

func TestPipeDoesNotSendAWithdrawnCall(t *testing.T) {
	withStalledPipe(t, func(t *testing.T, p *stalledPipe) {
		withdrawn, sent := p.send(), p.send()
		inTime := withdrawn.Withdraw()
		p.resume(5, 1, 1, 1, 1)
		if !inTime || withdrawn.Err == nil || sent.Withdraw() {
			t.Errorf("withdrawing was in time: %v, and left the error %v", inTime, withdrawn.Err)
		}
	})
}

func TestPipeIsBoundedAndFailsItsQueueOnClose(t *testing.T) {
	withStalledPipe(t, func(t *testing.T, p *stalledPipe) {
		const room = 1 << 15
		var last *remote.Call
		for range room {
			last = p.send()
		}
		full := p.Send(new(remote.Call))
		p.Close(remote.ErrPipeClosed)
		closed := p.Send(new(remote.Call))
		p.resume(3+room, 1, 1, 1)
		if !errors.Is(full, remote.ErrPipeFull) || !errors.Is(closed, remote.ErrPipeClosed) || !errors.Is(last.Err, remote.ErrPipeClosed) {
			t.Errorf("when full: %v; when closed: %v; for a queued call: %v", full, closed, last.Err)
		}
	})
}
