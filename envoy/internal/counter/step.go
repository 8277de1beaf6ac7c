package counter

import "time"

// step is work that runs in the background.
type step struct {
	done chan struct{}
	err  error
}

func start(work func() error) *step {
	s := &step{done: make(chan struct{})}
	go func() {
		s.err = work()
		close(s.done)
	}()
	return s
}

// wait returns the step's error once it has ended. A nil step has none.
func (s *step) wait() error {
	if s == nil {
		return nil
	}
	<-s.done
	return s.err
}

// waitUntil reports whether the step has ended by a time. A nil step has.
func (s *step) waitUntil(t time.Time) bool {
	if s == nil {
		return true
	}
	select {
	case <-s.done:
		return true
	case <-time.After(time.Until(t)):
		return false
	}
}
