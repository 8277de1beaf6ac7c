package top

import (
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rivo/uniseg"

	"github.com/allot/allot/internal/summary"
)

const oddName = "\x1b[2J\u009b\u202e日本語\r\n"

func someFleet() Fleet {
	summaries := map[string][]byte{"new": nil, "garbled": []byte("{")}
	for i := range 3 {
		summaries[strconv.Itoa(i)], _ = json.Marshal(summary.Node{
			Host: oddName, PID: i, Allowed: 100, Denied: 50, ServersAway: i / 2,
			Rules: []summary.Rule{{Name: oddName, Limit: oddName + strconv.Itoa(i)}, {Name: "api", Limit: "one", Allowed: 100, Denied: 50}},
			Keys:  []summary.Key{{Rule: "api", Key: "alice", Offered: 40, Denied: 5}, {Rule: oddName, Key: strings.Repeat(oddName, 8), Offered: 1}},
		})
	}
	f := addUp(summaries)
	f.Time, f.Servers = time.Now(), []Server{{Addr: oddName, MaxMemory: 1, Policy: oddName}, {Addr: "b", Away: true}}
	return f
}

func TestNodesAreAddedUp(t *testing.T) {
	f := someFleet()
	if want := (Rule{Rule: summary.Rule{Name: "api", Limit: "one", Allowed: 300, Denied: 150}}); f.Rules[0] != want || !f.Rules[1].LimitsDiffer {
		t.Errorf("got the rules %+v", f.Rules)
	}
	if want := (summary.Key{Rule: "api", Key: "alice", Offered: 120, Denied: 15}); f.Keys[0] != want || len(f.Keys) != 2 {
		t.Errorf("got the keys %+v", f.Keys)
	}
	if want := "5 nodes, 1 in fallback, 2 not counted: 300/s allowed, 150/s denied"; f.Nodes[0].ID != "2" || !strings.Contains(f.String(), want) {
		t.Errorf("got\n%swant the node in fallback first, and %q", f, want)
	}
}

func TestEveryPictureFitsAndIsInert(t *testing.T) {
	v := view{live: true}
	v.record(someFleet(), nil)
	for _, err := range []error{nil, errors.New(oddName)} {
		v.failure = err
		for _, width := range []int{1, 2, 11, 30, 47, 80, 200} {
			for _, height := range []int{1, 4, 7, 12, 24} {
				lines := v.draw(width, height, false)
				for _, l := range lines {
					if len(lines) > height || uniseg.StringWidth(l) > width || strings.ContainsFunc(l, func(r rune) bool { return !strconv.IsPrint(r) }) {
						t.Fatalf("in %d by %d, got %d lines with %q", width, height, len(lines), l)
					}
				}
			}
		}
	}
}

func TestAnOutageKeepsTheLastFiguresAndLeavesAGap(t *testing.T) {
	v := view{live: true}
	v.record(addUp(nil), nil)
	v.record(someFleet(), nil)
	v.record(Fleet{}, errors.New("refused"))
	picture := strings.Join(v.draw(100, 30, false), "\n")
	for _, want := range []string{"Cannot read Redis; these figures are", "refused", "alice", "?█?", "?▅?", "?_?"} {
		if !strings.Contains(picture, want) {
			t.Errorf("%q is missing from\n%s", want, picture)
		}
	}
	if v.record(someFleet(), nil); strings.Contains(v.draw(100, 30, false)[1], "Cannot") {
		t.Error("the alarm outlasts the outage")
	}
}

func TestOnlyAServerWithALimitOnMemoryMayEvict(t *testing.T) {
	for server, want := range map[Server]bool{
		{Policy: "volatile-lru"}:                     false,
		{Policy: "noeviction", MaxMemory: 1 << 30}:   false,
		{Policy: "volatile-lru", MaxMemory: 1 << 30}: true,
	} {
		f := someFleet()
		f.Servers = []Server{{}, server}
		if got := strings.Contains(f.String(), "may evict"); got != want {
			t.Errorf("with %+v, got\n%s", server, f)
		}
	}
}
