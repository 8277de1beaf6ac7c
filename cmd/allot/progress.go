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
	length  time.Duration // of a run that goes by time
	stop    chan struct{}
	drawing sync.WaitGroup
}

func newProgress(length time.Duration) *progress {
	return &progress{length: length, stop: make(chan struct{})}
}

// follow draws the bar, until close, for a run that begins at start.
func (p *progress) follow(start time.Time) {
	// One step is left over, so that the bar stays while the run is judged.
	steps := p.length.Milliseconds()
	p.draw(steps+1, func() int64 { return min(max(time.Since(start).Milliseconds(), 0), steps) }, progressbar.OptionSetDescription("load"))
}

// showReading draws a bar, until it is closed, of how many bytes have been read. A total of -1 is unknown.
func showReading(description string, total int64, read func() int64) *progress {
	p := newProgress(0)
	if total >= 0 {
		total++ // so that the bar stays until the work is done
	}
	p.draw(total, read, progressbar.OptionSetDescription(description), progressbar.OptionShowBytes(true), progressbar.OptionSetSpinnerChangeInterval(0))
	return p
}

func (p *progress) draw(total int64, done func() int64, options ...progressbar.Option) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return
	}
	bar := progressbar.NewOptions64(total, append(options,
		progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetWidth(30), progressbar.OptionSetPredictTime(true))...)
	p.drawing.Go(func() {
		for ticks := time.Tick(200 * time.Millisecond); ; {
			select {
			case <-ticks:
				_ = bar.Set64(done()) // a broken bar is no reason to stop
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
