package main

import (
	"io"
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
	bar := newBar(os.Stderr, "load", steps+1)
	p.draw(bar, func() int64 { return min(max(time.Since(start).Milliseconds(), 0), steps) })
}

// showReading draws a bar, until it is closed, of how many bytes have been read. A total of -1 is unknown.
func showReading(description string, total int64, read func() int64) *progress {
	p := newProgress(0)
	p.draw(newReadingBar(os.Stderr, description, total), read)
	return p
}

func newReadingBar(out io.Writer, description string, total int64) *progressbar.ProgressBar {
	options := []progressbar.Option{progressbar.OptionShowBytes(true), progressbar.OptionSetSpinnerChangeInterval(0)}
	if total < 0 { // there is no percentage, so show the amount
		return newBar(out, description, total, append(options, progressbar.OptionShowCount())...)
	}
	return newBar(out, description, total+1, options...) // one more, so that it stays until the work is done
}

// newBar returns a bar that has drawn nothing yet.
func newBar(out io.Writer, description string, total int64, options ...progressbar.Option) *progressbar.ProgressBar {
	bar := progressbar.NewOptions64(total, append(options, progressbar.OptionSetDescription(description),
		progressbar.OptionSetWriter(out), progressbar.OptionSetWidth(30), progressbar.OptionSetPredictTime(true))...)
	bar.StartWithoutRender() // or its clock would start at the first step, and make that look instant
	return bar
}

func (p *progress) draw(bar *progressbar.ProgressBar, done func() int64) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return
	}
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
