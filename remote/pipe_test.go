package remote_test

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/remote"
)

var errClosed = errors.New("the test has closed the pipe")

func newCall(done func(*remote.Call)) *remote.Call {
	return &remote.Call{Steps: make([]remote.Step, 1), Done: done}
}

// stalledPipe is a pipe whose three lanes are each waiting for a reply.
type stalledPipe struct {
	remote.Pipe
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
		})
		defer p.Close(errClosed)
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
	c := newCall(p.finish)
	expect.NoError(p.t, p.Send(c))
	return c
}

// resume lets the lanes finish, and checks the sizes of all their batches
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
			if len(batch[0].Steps) != 0 {
				left <- len(batch)
				<-replies
			}
		})
		defer p.Close(errClosed)
		defer close(replies)
		expect.NoError(t, p.Send(&remote.Call{Done: func(*remote.Call) {}}))
		synctest.Wait()
		for i, step := range []struct{ send, leave int }{{1, 1}, {15, 0}, {1, 16}, {1, 0}, {0, 1}} {
			if i == 4 {
				time.Sleep(3 * time.Millisecond)
			}
			for range step.send {
				expect.NoError(t, p.Send(newCall(func(*remote.Call) {})))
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
		p := remote.NewPipe(func([]*remote.Call) { time.Sleep(trip) })
		defer p.Close(errClosed)
		done := make(chan *remote.Call, 2)
		send := func() {
			expect.NoError(t, p.Send(newCall(func(c *remote.Call) { done <- c })))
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

func TestBatchesOnASlowLinkAreSpreadOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const trip = 80 * time.Millisecond
		p := remote.NewPipe(func([]*remote.Call) { time.Sleep(trip) })
		defer p.Close(errClosed)
		var calls sync.WaitGroup
		for i := range 500 {
			sent := time.Now()
			calls.Add(1)
			expect.NoError(t, p.Send(newCall(func(*remote.Call) {
				if took := time.Since(sent); i > 100 && took > trip+trip/6 {
					t.Errorf("call %d took %v", i, took)
				}
				calls.Done()
			})))
			time.Sleep(2 * time.Millisecond)
		}
		calls.Wait()
	})
}

func TestPipeDoesNotSendAWithdrawnCall(t *testing.T) {
	withStalledPipe(t, func(t *testing.T, p *stalledPipe) {
		withdrawn, sent := p.send(), p.send()
		inTime := withdrawn.Withdraw()
		p.resume(5, 1, 1, 1, 1)
		if !inTime || !withdrawn.Steps[0].Unsent() || sent.Withdraw() {
			t.Errorf("withdrawing was in time: %v, and left the error %v", inTime, withdrawn.Steps[0].Err)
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
		p.Close(errClosed)
		closed := p.Send(new(remote.Call))
		p.resume(3+room, 1, 1, 1)
		if !errors.Is(full, remote.ErrUnsent) || !errors.Is(closed, errClosed) || !errors.Is(last.Steps[0].Err, errClosed) {
			t.Errorf("when full: %v; when closed: %v; for a queued call: %v", full, closed, last.Steps[0].Err)
		}
	})
}
