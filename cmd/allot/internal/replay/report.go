package replay

import (
	"fmt"
	"strings"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/cmd/allot/internal/accesslog"
	"github.com/allot/allot/internal/rate"
	"github.com/allot/allot/internal/summary"
)

// Report is the result of a replay. Its times have the offset of the first log's first line.
type Report struct {
	Requests int64     `json:"requests"`
	Refused  int64     `json:"refused"` // shadow rules refuse none
	From     time.Time `json:"from"`
	To       time.Time `json:"to"`

	Lines           int64            `json:"lines"`
	Unreadable      int64            `json:"unreadable"`
	FirstUnreadable *accesslog.Fault `json:"first_unreadable,omitempty"`
	Late            int64            `json:"late"`

	Against     *Comparison `json:"against,omitempty"`
	Rules       []Rule      `json:"rules"`
	DenyList    *Refusals   `json:"deny_list,omitempty"`    // by address
	BadRequests *Refusals   `json:"bad_requests,omitempty"` // by address
	// Warnings says where the figures are not what live traffic would give.
	Warnings []string `json:"warnings"`

	timeline timeline
}

// Comparison sets the rules beside the old ones, request by request.
type Comparison struct {
	RefusedBefore   int64 `json:"refused_before"`
	NewlyRefused    int64 `json:"newly_refused"`
	NoLongerRefused int64 `json:"no_longer_refused"`
}

// Rule is what became of the requests that met a rule.
type Rule struct {
	Name   string `json:"name"`
	Limit  string `json:"limit"`
	Shadow bool   `json:"shadow,omitempty"`
	Refusals
	Lowest *Lowest `json:"lowest_limit,omitempty"`

	// Lacks lists the attributes that the rule uses and no line has.
	Lacks []string `json:"lacks,omitempty"`
	// NotReplayed is set if the rule limits concurrency, which a log does not show.
	NotReplayed bool `json:"not_replayed,omitempty"`

	isGlobal bool
}

// Refusals is the figures of a rule or a list. A request that several rules refuse counts for the
// one with the longest wait.
type Refusals struct {
	Requests     int64            `json:"requests"`
	Refused      int64            `json:"refused"`
	NewlyRefused int64            `json:"newly_refused,omitempty"`
	Reasons      map[string]int64 `json:"reasons,omitempty"`
	Keys         int64            `json:"keys"`
	RefusedKeys  int64            `json:"refused_keys"`
	// Estimated is set if there were too many keys to count them exactly.
	Estimated bool `json:"estimated,omitempty"`
	// Undercounted is set if so many keys were refused that a key's earlier refusals may be left out.
	Undercounted bool `json:"undercounted,omitempty"`

	MostRefused      []Key `json:"most_refused"`
	MostNewlyRefused []Key `json:"most_newly_refused,omitempty"`
}

// Key is how often and when a key was refused.
type Key struct {
	Key           string    `json:"key"`
	Refused       int64     `json:"refused"`
	First         time.Time `json:"first"`
	Last          time.Time `json:"last"`
	WorstMinute   time.Time `json:"worst_minute"`
	InWorstMinute int64     `json:"in_worst_minute"`
}

// Lowest is the lowest limit under which a rule, by itself, would refuse under 0.1% of its keys.
type Lowest struct {
	Limit       string `json:"limit"` // as a rules file has it
	Count       int64  `json:"count"`
	Burst       int64  `json:"burst,omitempty"` // of a token bucket, unless it is the count
	RefusedKeys int64  `json:"refused_keys"`
}

func newReport(stats accesslog.Stats) *Report {
	return &Report{
		Lines: stats.Lines, Unreadable: stats.Unreadable, FirstUnreadable: stats.FirstFault, Late: stats.Late,
		Rules: []Rule{}, Warnings: []string{},
	}
}

// reporter turns tallies into their part of a report.
type reporter struct {
	zone *time.Location
	top  int
}

func (p reporter) time(at int64) time.Time { return time.UnixMicro(at).In(p.zone) }

func (r *run) report(stats accesslog.Stats, schema *accesslog.Schema) *Report {
	report, p := newReport(stats), reporter{stats.Zone, r.Top}
	report.Requests, report.Refused, report.timeline = r.all.requests, r.all.refused, r.timeline
	report.From, report.To = p.time(r.start), p.time(r.now)
	if r.old != nil {
		report.Against = &Comparison{r.all.refused - r.all.newlyRefused + r.noLongerRefused, r.all.newlyRefused, r.noLongerRefused}
	}
	if len(r.Rules.Deny) > 0 {
		report.DenyList = new(p.refusals(r.denyList, summary.Open))
	}
	if r.badRequests.refused > 0 {
		report.BadRequests = new(p.refusals(r.badRequests, summary.Open))
		report.BadRequests.Reasons = nil
	}
	seen := coverage{schema, r.present}
	for i := range r.Rules.Rules {
		rule := &r.Rules.Rules[i]
		t := r.tallies[rule.Name]
		report.Rules = append(report.Rules, Rule{
			Name: rule.Name, Limit: describe(rule.Limit), Shadow: rule.Shadow, isGlobal: len(rule.By) == 0,
			Refusals: p.refusals(&t.tally, summary.SecrecyOf(rule.By, rule.Hash)),
			Lacks:    seen.lacking(attributesOf(rule)), NotReplayed: needsDurations(rule.Limit),
		})
		// A limit for the one key that all requests would then share is no advice.
		if count, refusedKeys, found := t.needs.lowest(); found && len(seen.lacking(keyAttributes(rule))) == 0 {
			limit := rule.Limit.WithCount(count)
			report.Rules[i].Lowest = &Lowest{Limit: spell(limit), Count: count, Burst: ownBurst(limit), RefusedKeys: refusedKeys}
		}
	}
	report.Warnings = append(report.Warnings, r.warnings(stats, seen)...)
	return report
}

func (p reporter) refusals(t *tally, secrecy summary.Secrecy) Refusals {
	r := Refusals{
		Requests: t.requests, Refused: t.refused, NewlyRefused: t.newlyRefused, Reasons: map[string]int64{},
		Keys: t.keys.count(), RefusedKeys: min(t.refusedKeys.count(), t.keys.count()), Estimated: !t.keys.isExact(),
		MostRefused: p.keys(&t.mostRefused, secrecy), MostNewlyRefused: p.keys(&t.mostNewlyRefused, secrecy),
		Undercounted: t.mostRefused.forgotten > 0,
	}
	for reason, count := range t.reasons {
		r.Reasons[reason.String()] = count
	}
	return r
}

func (p reporter) keys(r *ranking[string, *history], secrecy summary.Secrecy) []Key {
	keys, leaders := []Key{}, r.sorted()
	for _, l := range leaders[:min(p.top, len(leaders))] {
		h := r.byKey[l.key]
		keys = append(keys, Key{secrecy.Show(l.key), h.refused, p.time(h.first), p.time(h.last), p.time(h.peak.start), h.peak.refused})
	}
	return keys
}

// spell returns a limit as the field "limit" of a rules file has it.
func spell(limit allot.Limit) string {
	switch n, per := limit.Rate(); limit.Kind() {
	case allot.KindUnlimited:
		return "unlimited"
	case allot.KindQuota, allot.KindConcurrency:
		return fmt.Sprint(n)
	default:
		return rate.Rate{N: n, Per: per, Monthly: limit.Kind() == allot.KindCalendar && per > rate.Week}.String()
	}
}

// ownBurst returns the burst of a token bucket, or zero if a rules file need not give it.
func ownBurst(limit allot.Limit) int64 {
	if n, _ := limit.Rate(); limit.Kind() == allot.KindTokenBucket && limit.Burst() != n {
		return limit.Burst()
	}
	return 0
}

func describe(limit allot.Limit) string { return withBurst(spell(limit), ownBurst(limit)) }

func withBurst(limit string, burst int64) string {
	if burst == 0 {
		return limit
	}
	return fmt.Sprintf("%s, burst %d", limit, burst)
}

func isMissing(key string) bool { return strings.Trim(key, "|") == "" }
