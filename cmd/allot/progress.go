package main

import (
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// progress shows on standard error how far a run has come, if that is a terminal.
type progress struct {
	length  time.Duration
	stop    chan struct{}
	drawing sync.WaitGroup
}

func newProgress(length time.Duration) *progress {
	return &progress{length: length, stop: make(chan struct{})}
}

// follow draws the bar, until close, for a run that begins at start.
func (p *progress) follow(start time.Time) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return
	}
	// One step is left over, so that the bar stays while the run is judged.
	steps := p.length.Milliseconds()
	bar := progressbar.NewOptions64(steps+1,
		progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription("load"),
		progressbar.OptionSetWidth(30), progressbar.OptionSetPredictTime(true))
	p.drawing.Go(func() {
		for ticks := time.Tick(200 * time.Millisecond); ; {
			select {
			case <-ticks:
				_ = bar.Set64(min(max(time.Since(start).Milliseconds(), 0), steps)) // a broken bar is no reason to stop
			case <-p.stop:
				_ = bar.Clear()
				return
			}
		}
	})
}

// close removes the bar.
func (p *progress) close() {
	close(p.stop)
	p.drawing.Wait()
}
