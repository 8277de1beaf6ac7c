package allot

import (
	"sync"
	"sync/atomic"
	"time"
)

const sweepEvery = 10 * time.Second

// janitor frees the memory of keys that have expired. It has no goroutine, and no
// timer while nothing is remembered.
type janitor struct {
	armed atomic.Bool

	mu      sync.Mutex
	timer   *time.Timer
	stopped bool
}

// remembered must follow whatever adds to a limiter's memory.
func (l *Limiter) remembered() {
	j := &l.janitor
	if j.armed.Load() || j.armed.Swap(true) {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.stopped {
		j.timer = time.AfterFunc(sweepEvery, l.sweep)
	}
}

func (l *Limiter) sweep() {
	l.janitor.armed.Store(false)
	now := l.clock.Now()
	clock := l.clock.Read(now)
	occupied := l.table.Sweep(clock)
	if l.link != nil {
		occupied = l.overdrafts.Sweep(clock) || occupied
		occupied = l.memo.sweep(now) || occupied
		occupied = l.background.Marks.Sweep(clock.Date) || occupied
	}
	if occupied {
		l.remembered()
	}
}

func (j *janitor) stop() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.stopped = true; j.timer != nil {
		j.timer.Stop()
	}
}
