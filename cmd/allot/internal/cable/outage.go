package cable

import "time"

// Outage is a span of a run. The zero value is no outage.
type Outage struct{ From, To time.Duration }

// Schedule cuts the cable for the outage of a run that begins at start. The function
// that it returns ends the outage early, or calls it off.
func (c *Cable) Schedule(start time.Time, o Outage) (mend func()) {
	if o.To == 0 {
		return func() {}
	}
	stop, stopped := make(chan struct{}), make(chan struct{})
	reach := func(at time.Duration) bool {
		select {
		case <-time.After(time.Until(start.Add(at))):
			return true
		case <-stop:
			return false
		}
	}
	go func() {
		defer close(stopped)
		if reach(o.From) {
			c.SetCut(true)
			reach(o.To)
			c.SetCut(false)
		}
	}()
	return func() {
		close(stop)
		<-stopped
	}
}
