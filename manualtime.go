package allot

import (
	"time"

	"github.com/allot/allot/internal/manualtime"
	leasesync "github.com/allot/allot/sync"
)

func init() {
	manualtime.Drive = func(lim manualtime.Limiter, start time.Time) manualtime.Driver {
		return lim.(*Limiter).drive(start)
	}
	manualtime.IsDriven = func(lim manualtime.Limiter) bool { return lim.(*Limiter).clock.IsManual() }
}

// timeDriver is a [manualtime.Driver].
type timeDriver struct {
	lim            *Limiter
	start          time.Time
	sweeper, gates leasesync.ManualJob
	gatesDue       time.Duration // after start
}

func (l *Limiter) drive(start time.Time) *timeDriver {
	l.clock.MakeManual(start)
	return &timeDriver{lim: l, start: start, sweeper: l.sweeper.Manual(), gates: l.gates.Manual()}
}

func (d *timeDriver) Advance(to time.Time) {
	l, elapsed := d.lim, to.Sub(d.start)
	for d.gatesDue <= elapsed && l.gates.Any() {
		l.clock.Set(d.gatesDue)
		d.gates.Run()
		d.gatesDue += d.gates.Interval
	}
	if !l.gates.Any() { // the next request may open one
		d.gatesDue = elapsed + d.gates.Interval
	}
	l.clock.Set(elapsed)
}

func (d *timeDriver) Sweep() (live int) {
	d.sweeper.Run()
	return d.lim.table.Len()
}
