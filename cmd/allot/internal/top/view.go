package top

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// plainWidth is that of a picture that is not live. It leaves every key whole.
const plainWidth = 1000

// String draws the fleet once, without escape codes.
func (f Fleet) String() string {
	return strings.Join(view{fleet: f}.draw(plainWidth, math.MaxInt, false), "\n") + "\n"
}

// view is what a picture shows.
type view struct {
	fleet   Fleet // the last that was read; its Time is zero if none was
	failure error // of the latest reading
	past    history
	live    bool
	order   Order
}

func (v *view) record(f Fleet, err error) {
	if v.failure = err; err == nil {
		v.fleet = f
	}
	v.past.add(f.Rules)
}

func (v view) draw(width, height int, color bool) []string {
	v.fleet = v.fleet.Sorted(v.order)
	lines := v.alarms()
	if !v.fleet.Time.IsZero() {
		figures := v.totals()
		tables := []table{v.rules(width), v.keys(), v.nodes()}
		if len(v.fleet.Servers) > 1 {
			tables = append(tables, v.servers())
		}
		figures = append(figures, stack(tables, width, height-1-len(lines)-len(figures))...)
		if v.failure != nil {
			for _, l := range figures {
				for i := range l {
					l[i].style = faint
				}
			}
		}
		lines = append(lines, figures...)
	}
	lines = append([]line{v.title()}, lines...)

	drawn := make([]string, min(len(lines), height))
	for i := range drawn {
		drawn[i] = lines[i].draw(width, color)
	}
	return drawn
}

func (v view) title() line {
	title := line{{"Fleet " + name(v.fleet.Prefix), bold}}
	if !v.fleet.Time.IsZero() {
		title = append(title, cell{text: " at " + v.fleet.Time.Format(time.TimeOnly)})
	}
	if v.live {
		title = append(title, cell{"  q quits, s sorts by " + string(v.order.other()), faint})
	}
	return title
}

func (v view) alarms() []line {
	switch {
	case v.failure != nil && v.fleet.Time.IsZero():
		return []line{{{"Cannot read Redis; still trying", red}}, {{v.failure.Error(), red}}}
	case v.failure != nil:
		age := time.Since(v.fleet.Time).Round(time.Second)
		return []line{{{fmt.Sprintf("Cannot read Redis; these figures are %v old", age), red}}, {{v.failure.Error(), red}}}
	case v.fleet.Time.IsZero():
		return []line{{{text: "Connecting to Redis"}}}
	case len(v.fleet.Nodes) == 0:
		return []line{{{"No node is in touch with this Redis; is --prefix right?", amber}}}
	}
	return nil
}

func (v view) totals() []line {
	f := v.fleet
	nodes, states := line{{text: english.Plural(len(f.Nodes), "node", "")}}, map[state]int{}
	for _, n := range f.Nodes {
		states[n.state()]++
	}
	if n := states[fallingBack]; n > 0 {
		nodes = append(nodes, cell{fmt.Sprintf(", %d in fallback", n), red})
	}
	if n := states[silent]; n > 0 {
		nodes = append(nodes, cell{fmt.Sprintf(", %d not counted", n), amber})
	}
	nodes = append(nodes, cell{text: fmt.Sprintf(": %s/s allowed, %s/s denied", rate(f.Allowed), rate(f.Denied))})

	var all Server // the slowest round trip, and all the memory
	away, evictsBy := 0, ""
	for _, s := range f.Servers {
		all.Micros, all.Memory = max(all.Micros, s.Micros), all.Memory+s.Memory
		if s.Away {
			away++
		}
		if s.evicts() {
			evictsBy = s.Policy
		}
	}
	redis := line{{text: "Redis"}}
	if len(f.Servers) == 1 {
		all = f.Servers[0]
	}
	if away > 0 {
		redis = append(redis, cell{fmt.Sprintf(", %d of %d away", away, len(f.Servers)), red})
	}
	redis = append(redis, cell{text: fmt.Sprintf(": round trip %s, memory %s", latency(float64(all.Micros)), all.memory())})
	if evictsBy != "" {
		redis = append(redis, cell{", may evict keys (" + evictsBy + ")", amber})
	}
	return append([]line{nodes, redis}, f.versionLines()...)
}

func (s Server) memory() string {
	switch {
	case s.Memory == 0:
		return "unknown"
	case s.MaxMemory == 0:
		return humanize.IBytes(s.Memory)
	}
	return humanize.IBytes(s.Memory) + " of " + humanize.IBytes(s.MaxMemory)
}

func (v view) rules(width int) table {
	t := table{columns: []column{
		{title: "RULE", least: 14}, {title: "ALLOWED/s", right: true}, {spare: 1}, {title: "DENIED/s", right: true}, {spare: 2},
		{title: "FALLBACK/s", right: true, spare: 3}, {title: "LIMIT", least: 14, spare: 4},
	}}
	for _, r := range v.fleet.Rules {
		var allowed, denied string
		if v.live {
			allowed, denied = v.past.sparks(r.Name, min(max((width-60)/3, 8), longestSpark))
		}
		limit := cell{text: r.Limit}
		if r.LimitsDiffer {
			limit = cell{"nodes differ: " + r.Limit, amber}
		}
		title := ruleCell(r.Name, r.Shadow)
		if r.PartlyShadow {
			title = cell{"(partly shadow) " + title.text, amber}
		}
		t.add(r.Refusals(), title, cell{text: rate(r.Allowed)}, cell{allowed, green},
			alarming(r.Denied, denialStyle(r.Shadow)), cell{denied, denialStyle(r.Shadow)}, alarming(r.Fallback, red), limit)
	}
	return t
}

// ruleCell names a rule. The mark of a shadow rule comes first, where it is not cut off.
func ruleCell(rule string, shadow bool) cell {
	if shadow {
		return cell{"(shadow) " + name(rule), faint}
	}
	return cell{text: name(rule)}
}

func denialStyle(shadow bool) style {
	if shadow {
		return faint
	}
	return amber
}

func (v view) keys() table {
	t := table{columns: []column{
		{title: "HOT KEY", least: 24}, {title: "RULE", least: 14, spare: 1}, {title: "OFFERED/s", right: true},
		{title: "DENIED/s", right: true}, {title: "SHARDS", right: true, spare: 2},
	}}
	for _, k := range v.fleet.Keys {
		t.add(k.Refusals(), cell{text: name(k.Key)}, ruleCell(k.Rule, k.Shadow), cell{text: rate(k.Offered)},
			alarming(k.Denied, denialStyle(k.Shadow)), cell{text: strconv.Itoa(max(k.Shards, 1))})
	}
	return t
}

func (v view) nodes() table {
	t := table{columns: []column{
		{title: "NODE", least: 16}, {title: "PID", right: true, spare: 4}, {title: "STATE"},
		{title: "ALLOWED/s", right: true, spare: 1}, {title: "DENIED/s", right: true, spare: 2},
		{title: "REDIS/s", right: true, spare: 5}, {title: "LATENCY", right: true, spare: 3}, {title: "KEYS", right: true, spare: 6},
	}}
	hasVersions := len(v.fleet.Versions) > 0
	if hasVersions {
		t.columns = append(t.columns, column{title: "RULES", least: 12}, column{title: "FROM", least: 12, spare: 7})
	}
	for _, n := range v.fleet.Nodes {
		row := make([]cell, len(t.columns))
		row[0].text = name(n.ID)
		if s := n.Summary; s != nil {
			row = []cell{
				{text: name(s.Host)}, {text: strconv.Itoa(s.PID)}, {}, {text: rate(s.Allowed)}, alarming(s.Denied, amber),
				{text: rate(s.RedisCalls)}, {text: latency(s.RedisMicros)}, {text: humanize.Comma(int64(s.TrackedKeys))},
			}
			if hasVersions {
				row = append(row, v.fleet.versionCell(s.RulesVersion), cell{text: s.RulesSource})
			}
		}
		row[2] = cell{n.state().String(), [...]style{well: plain, silent: amber, fallingBack: red}[n.state()]}
		t.add(0, row...)
	}
	return t
}

func (v view) servers() table {
	t := table{columns: []column{{title: "PRIMARY", least: 21}, {title: "ROUND TRIP", right: true}, {title: "MEMORY", right: true, spare: 1}}}
	for _, s := range v.fleet.Servers {
		trip := cell{text: latency(float64(s.Micros))}
		if s.Away {
			trip = cell{"away", red}
		}
		t.add(0, cell{text: name(s.Addr)}, trip, cell{text: s.memory()})
	}
	return t
}
