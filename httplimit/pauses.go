package httplimit

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"
)

const maxPauses = 10_000

// pauses is the blocks that the fleet could not be told of, because Redis was away or
// has too many. This process still keeps to them, for up to maxPauses keys.
type pauses struct {
	mu    sync.Mutex
	until map[string]time.Time
}

func (p *pauses) add(key string, until time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.until == nil {
		p.until = map[string]time.Time{}
	}
	if len(p.until) == maxPauses {
		now := time.Now()
		maps.DeleteFunc(p.until, func(_ string, end time.Time) bool { return end.Before(now) })
	}
	if end, known := p.until[key]; until.After(end) && (known || len(p.until) < maxPauses) {
		p.until[key] = until
	}
}

func (p *pauses) left(key string) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if end, known := p.until[key]; known {
		return time.Until(end)
	}
	return 0
}

// wait returns when key's pause is over, or at once if ctx would end first.
func (p *pauses) wait(ctx context.Context, key string) error {
	for left := p.left(key); left > 0; left = p.left(key) {
		if err := sitOut(ctx, left); err != nil {
			return err
		}
	}
	return nil
}

// sitOut returns after a pause, or at once if ctx would end first.
func sitOut(ctx context.Context, pause time.Duration) error {
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < pause {
		return fmt.Errorf("httplimit: the server has asked for a wait of %v: %w", pause.Round(time.Millisecond), context.DeadlineExceeded)
	}
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
