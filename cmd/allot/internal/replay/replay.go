// Package replay runs the requests of a log through a set of rules, on the log's own clock, and
// reports whom they refuse. The same input always gives the same report.
package replay

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/cmd/allot/internal/accesslog"
	"github.com/allot/allot/rules"
)

// ErrNoRequests means that no line could be read as a request.
var ErrNoRequests = errors.New("no line could be read as a request")

// Config is what to replay a log with.
type Config struct {
	Rules *rules.Config
	Old   *rules.Config // to compare with; may be nil
	Top   int           // how many keys to list for each rule
}

// Attributes returns those that a replay reads from a log.
func (c Config) Attributes() []string {
	names := c.Rules.Attributes()
	if c.Old != nil {
		names = append(names, c.Old.Attributes()...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// request is an entry of a log, as a [rules.Observer].
type request struct {
	schema *accesslog.Schema
	accesslog.Entry
	hits []rules.Hit // under the rules that decided it last
}

func (r *request) Met(hit rules.Hit) { r.hits = append(r.hits, hit) }

func (r *request) Attribute(name string) string {
	if i, found := r.schema.Index(name); found {
		return r.Values[i]
	}
	return ""
}

// run is a replay that is under way.
type run struct {
	Config
	current, old *engine // old is nil unless there are rules to compare with
	probe        *probe

	all, denyList, badRequests *tally
	firstBadRequest            error
	tallies                    map[string]*ruleTally // by rule
	noLongerRefused            int64

	start, now int64
	timeline   timeline
	present    []int64 // how many requests had each attribute, by its index in the schema
	sweepers   []sweeper
}

// Run replays logs, whose schema must have the attributes of c. With [ErrNoRequests], the report
// still describes the lines.
func Run(ctx context.Context, c Config, schema *accesslog.Schema, logs []accesslog.Log) (*Report, error) {
	reader, req := accesslog.NewReader(schema, logs), &request{schema: schema}
	var err error
	switch req.Entry, err = reader.Next(); {
	case errors.Is(err, io.EOF):
		return newReport(reader.Stats), ErrNoRequests
	case err != nil:
		return nil, err
	}
	r, err := startRun(c, req.Entry)
	if err != nil {
		return nil, err
	}
	defer r.close()
	for {
		if err := r.decide(ctx, req); err != nil {
			return nil, err
		}
		switch req.Entry, err = reader.Next(); {
		case errors.Is(err, io.EOF):
			return r.report(reader.Stats, schema), nil
		case err != nil:
			return nil, err
		}
	}
}

func startRun(c Config, first accesslog.Entry) (r *run, err error) {
	start := time.UnixMicro(first.At)
	r = &run{
		Config: c, start: first.At, timeline: newTimeline(first.At), present: make([]int64, len(first.Values)),
		all: new(tally), denyList: new(tally), badRequests: new(tally), tallies: map[string]*ruleTally{},
	}
	for i := range c.Rules.Rules {
		rule := &c.Rules.Rules[i]
		r.tallies[rule.Name] = newRuleTally(rule)
	}
	var errs [3]error
	r.current, errs[0] = newEngine(c.Rules, start)
	r.probe, errs[1] = newProbe(start)
	if c.Old != nil {
		r.old, errs[2] = newEngine(c.Old, start)
	}
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	r.sweepers = []sweeper{{sweep: r.current.time.Sweep}, {sweep: r.probe.time.Sweep}, {sweep: r.sweepNeeds}}
	if r.old != nil {
		r.sweepers = append(r.sweepers, sweeper{sweep: r.old.time.Sweep})
	}
	return r, nil
}

func (r *run) close() {
	r.current.close()
	r.probe.close()
	if r.old != nil {
		r.old.close()
	}
}

// decide puts one request to the rules, and counts what becomes of it.
func (r *run) decide(ctx context.Context, req *request) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	now := time.UnixMicro(req.At)
	r.probe.time.Advance(now)
	r.now = req.At
	for i := range r.sweepers {
		r.sweepers[i].runIfDue(r.all.requests)
	}
	r.all.requests++
	r.timeline.at(req.At).requests++
	for i, value := range req.Values {
		if value != "" {
			r.present[i]++
		}
	}

	passedBefore := false
	if r.old != nil {
		before, err := r.old.decide(ctx, now, req)
		if err != nil && !errors.Is(err, rules.ErrAttribute) {
			return err
		}
		passedBefore = before.Allowed
	}
	result, err := r.current.decide(ctx, now, req)
	event := refusal{at: req.At, reason: result.Reason, isNew: passedBefore}
	switch {
	case errors.Is(err, rules.ErrAttribute):
		r.refuseUnruled(r.badRequests, req, event)
		if r.firstBadRequest == nil {
			r.firstBadRequest = err
		}
		return nil
	case err != nil:
		return err
	case result.Listing == rules.DenyListed:
		r.refuseUnruled(r.denyList, req, event)
		return nil
	case !result.Allowed:
		r.countRefused(event)
	case r.old != nil && !passedBefore:
		r.noLongerRefused++
	}
	return r.countHits(ctx, req, &result, event)
}

// refuseUnruled counts a request that is refused before it meets any rule, under its address.
func (r *run) refuseUnruled(t *tally, req *request, event refusal) {
	address := req.Attribute("ip")
	t.meet(address)
	t.refuse(address, event)
	r.countRefused(event)
}

func (r *run) countRefused(event refusal) {
	r.all.count(event)
	point := r.timeline.at(event.at)
	point.refused++
	if event.isNew {
		point.newlyRefused++
	}
}

// countHits counts a request for each rule that it met.
func (r *run) countHits(ctx context.Context, req *request, result *rules.Result, event refusal) error {
	for i := range req.hits {
		hit := &req.hits[i]
		t := r.tallies[hit.Rule.Name()]
		if t.lastMet != r.all.requests { // a respelt path can meet a rule twice
			t.lastMet = r.all.requests
			t.meet(hit.Key)
		}
		// Rules are compared by value, since an anchor makes a new one for each request.
		isOfHit := func(d allot.Decision) bool {
			return d.Rule.Name() == hit.Rule.Name() && d.Rule.Limit() == hit.Rule.Limit()
		}
		if !result.Allowed && isOfHit(result.Decision) {
			t.refuse(hit.Key, event)
		}
		if j := slices.IndexFunc(result.Shadowed, isOfHit); j >= 0 {
			t.refuse(hit.Key, refusal{at: req.At, reason: result.Shadowed[j].Reason})
			r.timeline.at(req.At).shadowed++
		}
		if err := t.needs.add(ctx, r.probe, hit, req.At); err != nil {
			return err
		}
	}
	return nil
}

// sweeper frees what has expired. It waits for twice as many requests as it has left keys, so it
// costs each request a constant time, and memory stays in proportion to the live keys.
type sweeper struct {
	sweep func() (live int)
	due   int64 // a count of requests
}

func (s *sweeper) runIfDue(requests int64) {
	const fewestRequests = 2000
	if requests >= s.due {
		s.due = requests + int64(max(2*s.sweep(), fewestRequests))
	}
}

func (r *run) sweepNeeds() (live int) {
	for _, t := range r.tallies {
		live += 1 + t.needs.sweep(r.now)
	}
	return live
}
