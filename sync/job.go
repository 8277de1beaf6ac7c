package leasesync

import (
	"sync"
	"sync/atomic"
	"time"
)

// Job runs a function at intervals for as long as that has work left. In between it has no
// goroutine, and while there is no work it has no timer. Runs do not overlap.
type Job struct {
	interval time.Duration
	work     func() (more bool)

	scheduled, hurried atomic.Bool
	timer              atomic.Pointer[time.Timer]

	mu      sync.Mutex // held during a run
	stopped bool
}

// NewJob returns a job that is not scheduled yet.
func NewJob(interval time.Duration, work func() (more bool)) *Job {
	return &Job{interval: interval, work: work}
}

// Schedule has the job run within its interval. It must follow whatever adds work.
func (j *Job) Schedule() {
	if j.scheduled.Load() || j.scheduled.Swap(true) {
		return
	}
	j.timer.Store(time.AfterFunc(j.interval, func() {
		j.scheduled.Store(false)
		j.Run()
	}))
}

// Hurry has the job run at once, in the background.
func (j *Job) Hurry() {
	if !j.hurried.Swap(true) {
		go j.Run()
	}
}

// Run runs the job now, unless it has been stopped.
func (j *Job) Run() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.hurried.Store(false)
	if !j.stopped && j.work() {
		j.Schedule()
	}
}

// Stop waits for any run that is under way, and prevents others.
func (j *Job) Stop() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.stopped = true
	if timer := j.timer.Load(); timer != nil {
		timer.Stop()
	}
}
