package replay

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/cmd/allot/internal/accesslog"
	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/rules"
)

// start is long ago, and an hour before midnight in Berlin.
var start = time.Date(1995, 7, 31, 21, 0, 0, 0, time.UTC)

func parseRules(t testing.TB, text string) *rules.Config {
	t.Helper()
	path := filepath.Join(t.TempDir(), "rules.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := rules.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func replayConfig(t testing.TB, c Config, logs ...accesslog.Log) *Report {
	t.Helper()
	schema, err := accesslog.NewSchema(c.Attributes(), nil)
	if err != nil {
		t.Fatal(err)
	}
	report, err := Run(t.Context(), c, schema, logs)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func logOf(text string) accesslog.Log { return accesslog.Log{Reader: strings.NewReader(text)} }

func replayText(t *testing.T, rules, log string) *Report {
	t.Helper()
	return replayConfig(t, Config{Rules: parseRules(t, rules), Top: 3}, logOf(log))
}

// requests returns a line from an address for each of some seconds after start.
func requests(ip string, seconds ...int) (log string) {
	for _, second := range seconds {
		log += fmt.Sprintf("{\"time\":%d,\"ip\":%q,\"path\":\"/\"}\n", start.Unix()+int64(second), ip)
	}
	return log
}

func TestRulesFollowTheLogsClock(t *testing.T) {
	for _, c := range []struct {
		rule    string
		seconds []int
		want    string // the rule's refusals, by reason
	}{
		{"limit: 2/min", []int{0, 0, 0, 29, 30, 3600, 3600}, "map[exhausted:2]"},
		{"kind: fixed-window, limit: 1/min", []int{58, 59, 60}, "map[exhausted:1]"},
		{"kind: sliding-window, limit: 1/min", []int{58, 60, 117, 118}, "map[exhausted:2]"},
		{"kind: cooldown, limit: 10s", []int{0, 9, 10}, "map[exhausted:1]"},
		{"kind: calendar, limit: 1/month, zone: Europe/Berlin", []int{0, 3599, 3600, 86400}, "map[exhausted:2]"},
		{"kind: quota, limit: 2, until: 1995-07-31 22:00", []int{0, 1, 2, 3600}, "map[ended:1 exhausted:1]"},
		{"limit: 1/s, shadow: true", []int{0, 0, 0, 1}, "map[exhausted:2]"},
		{"limit: 1/s, ban: {after: 2/min, for: [1m, 1h]}", []int{0, 0, 0, 59, 60, 60, 60, 200, 3659, 3660}, "map[blocked:5 exhausted:2]"},
		{"limit: 1/s, ban: {after: 2/min, for: [1m]}", []int{0, 0, 100, 100, 101}, "map[exhausted:2]"},
	} {
		report := replayText(t, "rules: [{name: r, by: [ip], "+c.rule+"}]", requests("192.0.2.1", c.seconds...))
		rule := report.Rules[0]
		if got := fmt.Sprint(rule.Reasons); got != c.want || rule.Requests != int64(len(c.seconds)) || (report.Refused == 0) != rule.Shadow {
			t.Errorf("%s: got %s and %d refused, want %s", c.rule, got, report.Refused, c.want)
		}
	}
}

// traffic returns a log of 2,500 clients, of which a few are busy, that spans several sweeps.
func traffic(seed uint64) string {
	var log strings.Builder
	random, at := rand.New(rand.NewPCG(seed, 0)), start
	for i := range 12_500 {
		client := i / 5
		if i%5 != 0 {
			client = int(random.ExpFloat64() * 8)
		}
		at = at.Add(time.Duration(1 + random.ExpFloat64()*float64(400*time.Millisecond)))
		fmt.Fprintf(&log, `{"time":%d,"user":"u%d","path":"/%d","tokens":%d,"day":%d}`+"\n",
			at.UnixMicro(), client, random.IntN(60), 1+random.IntN(9), 1+client%2)
	}
	return log.String()
}

func TestLowestLimitIsTheLowest(t *testing.T) {
	for i, rule := range []string{
		"limit: 5/min", "limit: 100/h, cost: tokens", "limit: 60/min, burst: 6", "limit: 2/s, burst: 20, cost: tokens",
		"kind: leaky-bucket, limit: 10/min, cost: tokens", "kind: fixed-window, limit: 5/min", "kind: sliding-window, limit: 5/h, cost: tokens",
		"kind: calendar, limit: 5/month, zone: Europe/Berlin, from: day", "kind: quota, limit: 5, until: 1996-01-01",
		"kind: distinct, of: path, limit: 5/10m", "kind: distinct, of: path, limit: 5/10m, approximate: true",
		"limit: 5/min, ban: {after: 3/min, for: [1h]}",
	} {
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			log, c := traffic(uint64(i)), parseRules(t, "rules: [{name: r, by: [user], "+rule+"}]")
			limit := c.Rules[0].Limit
			under := func(count int64) Rule {
				c.Rules[0].Limit = limit.WithCount(count)
				return replayConfig(t, Config{Rules: c}, logOf(log)).Rules[0]
			}
			count, _ := limit.Rate()
			lowest := under(count).Lowest
			if at := under(lowest.Count); at.Keys != 2500 || at.RefusedKeys > 2 || at.RefusedKeys != lowest.RefusedKeys {
				t.Errorf("%+v refuses %d of %d keys", lowest, at.RefusedKeys, at.Keys)
			}
			if below := under(lowest.Count - 1); below.RefusedKeys <= 2 {
				t.Errorf("one less than %+v refuses only %d keys", lowest, below.RefusedKeys)
			}
		})
	}
}

func TestNoLimitIsGivenIfNoneWouldDo(t *testing.T) {
	report := replayText(t, "rules: [{name: r, kind: leaky-bucket, limit: 5/s}]", requests("a", 0, 0))
	if lowest := report.Rules[0].Lowest; lowest != nil {
		t.Errorf("got %+v for two requests at one instant", lowest)
	}
}

func TestEveryRunIsTheSame(t *testing.T) {
	const rules = `
rules:
  - {name: fair, limit: 40/min, tenant: user}
  - {name: ban, by: [user], limit: 3/min, ban: {after: 3/min, for: [10s, 1m]}}
  - {name: shadow, by: [path], limit: 1/min, shadow: true}`
	log := traffic(1)
	report := replayText(t, rules, log)
	if report.Rules[0].Reasons["over_share"] == 0 || report.Rules[1].Reasons["blocked"] == 0 || report.Rules[2].Refused == 0 {
		t.Fatalf("the log does not exercise the rules: %+v", report.Rules)
	}
	first, _ := json.Marshal(report)
	if again, _ := json.Marshal(replayText(t, rules, log)); string(again) != string(first) {
		t.Errorf("got\n%s\nand then\n%s", first, again)
	}
}

func textOf(t *testing.T, r *Report) string {
	t.Helper()
	var text strings.Builder
	if err := r.WriteText(&text); err != nil {
		t.Fatal(err)
	}
	return strings.Join(strings.Fields(text.String()), " ")
}

func TestBlindSpotsAreNamed(t *testing.T) {
	for rules, want := range map[string]string{
		"rules: [{name: r, by: [user], limit: 9/s}]":                                             "needs user, which no line has, so different clients shared one key",
		"rules: [{name: r, by: [user], missing: skip, limit: 9/s}]":                              "0, log lacks user",
		"rules: [{name: r, match: {plan: free}, limit: 9/s}]":                                    "it may have missed its requests",
		"rules: [{name: r, cost: tokens, limit: 9/s}]":                                           "has 2 bad requests",
		"rules: [{name: r, kind: concurrency, limit: 1}]":                                        "r 1 2 not replayed",
		"rules: [{name: r, match: {path: /x}, limit: 9/s}]":                                      `rule "r" met no request`,
		"rules: [{name: r, kind: quota, limit: 9, until: 1990-01-01}]":                           "after its quota's end",
		"rules: [{name: r, limit: 1/s}]":                                                         "the log has whole seconds",
		"rules: [{name: r, limit: 1/min}, {name: s, limit: 1/h}]":                                `rule "r" would refuse requests by itself`,
		"{deny: [{header:X-Bot: '1'}], rules: [{name: r, limit: 9/s}]}":                          "the deny list needs header:x-bot",
		"rules: [{name: r, limit: 9/s, adapt: {floor: 1, ceiling: 9, forecast: {guard: true}}}]": "replayed at a fixed 9/s",
	} {
		if text := textOf(t, replayText(t, rules, requests("a", 0, 0))); !strings.Contains(text, want) {
			t.Errorf("%s: %q is missing from: %s", rules, want, text)
		}
	}
}

func TestExactFiguresHaveNoWarning(t *testing.T) {
	for _, rule := range []string{"limit: 0", "limit: 1/min", "kind: fixed-window, limit: 1/s"} {
		if report := replayText(t, "rules: [{name: r, "+rule+"}]", requests("a", 0, 0)); report.Refused == 0 || len(report.Warnings) > 0 {
			t.Errorf("%s: refused %d, and warned %q", rule, report.Refused, report.Warnings)
		}
	}
}

func TestAgainstShowsWhoIsNewlyRefused(t *testing.T) {
	report := replayConfig(t, Config{
		Rules: parseRules(t, "{deny: [{ip: 192.0.2.4}], rules: [{name: r, by: [ip], limit: 1/h}]}"),
		Old:   parseRules(t, "{deny: [{ip: 192.0.2.3}], rules: [{name: r, by: [ip], limit: 3/h}]}"), Top: 1,
	}, logOf(requests("192.0.2.1", 0, 1, 60, 61)+requests("192.0.2.2", 0, 1)+requests("192.0.2.3", 0)+requests("192.0.2.4", 0)))
	if want := (Comparison{RefusedBefore: 2, NewlyRefused: 4, NoLongerRefused: 1}); *report.Against != want || report.Refused != 5 {
		t.Errorf("got %+v and %d refused", report.Against, report.Refused)
	}
	got := report.Rules[0].MostRefused[0]
	if got.Refused != 3 || got.First.Sub(start) != time.Second || got.Last.Sub(start) != 61*time.Second || got.WorstMinute.Sub(start) != time.Minute || got.InWorstMinute != 2 {
		t.Errorf("got %+v", got)
	}
	text := textOf(t, report)
	if !strings.Contains(text, "MINUTE 192.0.2.1 2 Jul 31 21:00:01 Jul 31 21:01:00") || !strings.Contains(text, "192.0.2.4 1") {
		t.Errorf("got %s", text)
	}
}

func TestTextHasTheLogsZoneAndUsableLimits(t *testing.T) {
	line := `192.0.2.1 - - [10/Oct/2030:13:55:36 +0200] "GET /` + strings.Repeat("x", 200) + ` HTTP/1.1" 200 5` + "\n"
	text := textOf(t, replayConfig(t, Config{
		Rules: parseRules(t, "rules: [{name: paths, by: [path], limit: 10/h, burst: 1}, {name: users, by: [user], limit: 9/h}]"),
		Old:   parseRules(t, "rules: [{name: r, by: [plan], limit: 9/h}]"), Top: 1,
	}, logOf(line+line)))
	for _, want := range []string{
		"to 2030-10-10 13:55:36 +0200",
		"/h, burst 2 users",
		"log lacks user 1 0 - ", // the one key that all share gives no lowest limit
		" /" + strings.Repeat("x", longestKey-1) + "... 1 Oct 10 13:55:36",
		`in the old rules, rule "r" needs plan`,
	} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from: %s", want, text)
		}
	}
}

func TestChartCountsEachKindOfRefusal(t *testing.T) {
	report := replayConfig(t, Config{
		Rules: parseRules(t, "rules: [{name: r, limit: 2/d}, {name: s, limit: 1/d, shadow: true}]"),
		Old:   parseRules(t, "rules: [{name: r, limit: 4/d}]"),
	}, logOf(requests("a", 0, 1, 2, 3, 4, 2000, 2001)))
	c := report.Chart("title")
	var got []string
	for _, line := range slices.Concat(c.Lines, c.Below) {
		got = append(got, fmt.Sprint(line.Name, " ", line.Points[0].Value, line.Points[200].Value))
	}
	want := []string{"requests 5 2", "shadow refusals 1 0", "refused 3 2", "newly refused 2 0"}
	if !slices.Equal(got, want) || len(c.Lines) != 1 || c.Unit != "requests per 10 seconds" || !strings.Contains(c.Subtitle, "from 1995-07-31 21:00:00") {
		t.Errorf("got %q in %s, under %q", got, c.Unit, c.Subtitle)
	}
}

func TestLateRequestsAreNamed(t *testing.T) {
	report := replayText(t, "rules: []", strings.Repeat(requests("a", 9), 2*accesslog.Lookahead)+requests("a", 0))
	if text := textOf(t, report); report.Late != 1 || !strings.Contains(text, "1 request came over 50,000 lines out of order") {
		t.Errorf("got %s", text)
	}
}

func TestKeysAreShownSafely(t *testing.T) {
	report := replayText(t, `
rules:
  - {name: key, by: [header:X-Api-Key], limit: 1/h}
  - {name: hashed, by: [email], hash: true, limit: 0, shadow: true}
  - {name: user, by: [user], limit: 0, shadow: true}`,
		strings.Repeat(`{"time":1900000000,"http_x_api_key":"hunter2","email":"hunter2@example.com","user":"\u001b[2J\tx"}`+"\n", 2)+"\x1b[2J")
	encoded, _ := json.Marshal(report)
	text := textOf(t, report)
	if strings.Contains(text+string(encoded), "hunter2") || strings.Contains(text, "\x1b") ||
		!strings.Contains(text, summary.Mask("hunter2")) || !strings.Contains(text, `\x1b[2J\tx`) {
		t.Errorf("got %s\n%s", text, encoded)
	}
}

func TestSweepKeepsOnlyLiveKeys(t *testing.T) {
	c := Config{Rules: parseRules(t, "rules: [{name: a, by: [ip], limit: 1/s}, {name: b, by: [ip], kind: fixed-window, limit: 1/s}]")}
	schema, _ := accesslog.NewSchema(c.Attributes(), nil)
	req := &request{schema: schema, Entry: accesslog.Entry{At: start.UnixMicro(), Values: make([]string, 3)}}
	r, err := startRun(c, req.Entry)
	if err != nil {
		t.Fatal(err)
	}
	defer r.close()
	for i := range 30_001 { // the last sweeps
		req.At, req.Values[0] = req.At+100_000, fmt.Sprint("client", i)
		if err := r.decide(t.Context(), req); err != nil {
			t.Fatal(err)
		}
	}
	if live := r.current.Stats().TrackedKeys + r.probe.Stats().TrackedKeys + len(r.tallies["a"].needs.buckets); live > 100 {
		t.Errorf("%d records are kept for 10 live keys", live)
	}
	var requests int64
	for _, p := range r.timeline.points {
		requests += p.requests
	}
	if requests != 30_001 || len(r.timeline.points) > maxPoints {
		t.Errorf("the timeline has %d requests in %d points", requests, len(r.timeline.points))
	}
}

func TestCountsAndRankingsAreBounded(t *testing.T) {
	const keys = 3 * exactKeys / 2
	var n needs
	for i := range int64(keys) {
		key := fmt.Sprint(i)
		n.keys.add(hashKey(key))
		n.raise(hashKey(key), 1+i*7919%keys) // each need from 1 to keys, once
	}
	counted := n.keys.count()
	if n.keys.isExact() || counted < keys*0.99 || counted > keys*1.01 || n.keys.used > exactKeys || len(n.highest.byKey) > 2*keptLeaders {
		t.Errorf("counted %d keys, and kept %d and %d", counted, n.keys.used, len(n.highest.byKey))
	}
	if count, refused, _ := n.lowest(); refused != (counted-1)/1000 || count != keys-refused {
		t.Errorf("got a count of %d that refuses %d", count, refused)
	}
}
