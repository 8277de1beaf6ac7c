package leasesync

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/allot/allot/local"
)

// MaxSeeds is the most keys whose usage a node asks its program for at once.
const MaxSeeds = 1000

// failureStands is for how long callers get the same failure, so that they do not flood a database
// that is in trouble.
const failureStands = 250 * time.Millisecond

var errTooManySeeds = errors.New("too many keys are being restored at once")

// Seeds runs the work that gives an [local.Unseeded] record its usage: in the background, so that
// callers need not wait for it, and once for all who ask meanwhile. Its zero value is ready, and it
// is safe for concurrent use.
type Seeds struct {
	mu      sync.Mutex
	running map[local.Key]*Seeding
}

// Seeding is that work for one record. Err may be read once Done is closed.
type Seeding struct {
	Done chan struct{}
	Err  error
}

// Begin starts work for a record, unless some is under way already.
func (s *Seeds) Begin(key local.Key, work func() error) *Seeding {
	s.mu.Lock()
	defer s.mu.Unlock()
	if seeding := s.running[key]; seeding != nil {
		return seeding
	}
	seeding := &Seeding{Done: make(chan struct{})}
	if len(s.running) >= MaxSeeds {
		seeding.Err = errTooManySeeds
		close(seeding.Done)
		return seeding
	}
	if s.running == nil {
		s.running = map[local.Key]*Seeding{}
	}
	s.running[key] = seeding
	go func() {
		defer close(seeding.Done)
		if seeding.Err = work(); seeding.Err != nil {
			time.AfterFunc(failureStands, func() { s.forget(key) })
		} else {
			s.forget(key)
		}
	}()
	return seeding
}

func (s *Seeds) forget(key local.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.running, key)
}

// Guarded calls a function of the user's program, and turns its panic into an error. No caller's
// recover could catch one in the background.
func Guarded(used func() (int64, error)) (n int64, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return used()
}
