package leasesync

import (
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// The nodes together have about fleetReports under way, so that requests do not queue long behind them.
const fleetReports, fewestReports = 1024, 16

// sameLoss is how long after one loss of a server's data another is not logged by itself.
const sameLoss = 4 * time.Second

// Recovery puts the usage in a node's ledger back into records that may have lost it, and logs
// each loss once that is done. It is safe for concurrent use.
type Recovery struct {
	mirror *Mirror
	outbox *Outbox
	log    *slog.Logger
	job    *Job

	mu       sync.Mutex
	queue    []local.Debt // to be reported, the quotas first
	underWay int
	loss     *lossReport // nil unless one has yet to be logged
	logged   map[string]time.Duration
}

// lossReport is what has been put back after a loss.
type lossReport struct {
	servers           []string
	hadList           bool
	quotas, calendars int
}

func newRecovery(c Config, outbox *Outbox) *Recovery {
	r := &Recovery{mirror: c.Mirror, outbox: outbox, log: c.Log, logged: map[string]time.Duration{}}
	r.job = NewJob(restoreEvery, r.report)
	return r
}

// doubt has the usage reported that has risen since some time, in the records that pass a test.
func (r *Recovery) doubt(since time.Duration, test func(name string) bool) {
	doubted := r.mirror.Ledger.Doubt(since, r.mirror.Clock.Read().Date, test)
	names := make(map[string]bool, len(doubted))
	for _, debt := range doubted {
		names[debt.Name] = true
	}
	r.mu.Lock()
	r.queue = slices.Concat(doubted, slices.DeleteFunc(r.queue, func(d local.Debt) bool { return names[d.Name] }))
	r.mu.Unlock()
	r.job.Hurry()
}

// lost has all put back that a server held.
func (r *Recovery) lost(loss remote.Loss) {
	if loss.HasList {
		r.mirror.PutBack()
	}
	r.doubt(0, loss.Holds)

	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.mirror.Clock.Now()
	if at, found := r.logged[loss.Server]; found && now-at < sameLoss {
		return
	}
	r.logged[loss.Server] = now
	if r.loss == nil {
		r.loss = new(lossReport)
	}
	r.loss.servers, r.loss.hadList = append(r.loss.servers, loss.Server), r.loss.hadList || loss.HasList
	r.job.Schedule()
}

// IsRestoring reports whether the node has yet to put back quotas that were lost.
func (r *Recovery) IsRestoring() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	quotasAreLeft := len(r.queue) > 0 && r.queue[0].Limit.Kind == local.Quota
	return r.loss != nil && (quotasAreLeft || r.mirror.IsPuttingBack())
}

// report sends some of the queue.
func (r *Recovery) report() (more bool) {
	r.mu.Lock()
	room := max(fleetReports/int(r.mirror.Link.FleetSize()), fewestReports) - r.underWay
	batch := r.queue[:min(len(r.queue), max(room, 0))]
	r.queue = r.queue[len(batch):]
	r.underWay += len(batch)
	r.mu.Unlock()
	for _, debt := range batch {
		c := &Change{Target: debt.Target, Request: debt.Request, Done: r.reported}
		if err := r.outbox.Enqueue(c); err != nil { // if the server is away, its return starts another round
			c.Err = err
			c.Finish()
		}
	}
	return !r.conclude()
}

func (r *Recovery) reported(c *Change) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.underWay--
	switch {
	case r.loss == nil || c.Err != nil:
	case c.Limit.Kind == local.Quota:
		r.loss.quotas++
	default:
		r.loss.calendars++
	}
	if r.underWay == 0 {
		r.job.Hurry()
	}
}

// conclude reports whether all is done, and then logs the loss.
func (r *Recovery) conclude() (done bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.queue) > 0 || r.underWay > 0 || r.loss != nil && r.mirror.IsPuttingBack() {
		return false
	}
	loss := r.loss
	r.queue, r.loss = nil, nil
	if loss == nil {
		return true
	}
	lost, blocks := "usage", 0
	if loss.hadList {
		lost, blocks = "usage and blocks", len(r.mirror.Blocks.Live(r.mirror.Clock.Now()))
	}
	r.log.Warn("allot: Redis has lost data; this node has put back the blocks, quotas and calendars that it knew, and other limits start again",
		"servers", loss.servers, "lost", lost, "blocks", blocks, "quotas", loss.quotas, "calendars", loss.calendars)
	return true
}
