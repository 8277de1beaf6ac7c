package top

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/internal/testing/expect"
)

func fleetOf(nodes ...summary.Node) Fleet {
	summaries := map[string][]byte{}
	for i, n := range nodes {
		summaries[fmt.Sprint(i)], _ = json.Marshal(n)
	}
	f := addUp(summaries)
	f.Time = someFleet().Time
	return f
}

func mustShow(t *testing.T, v view, parts ...string) {
	t.Helper()
	picture := strings.Join(v.draw(80, 24, false), "\n")
	for _, part := range parts {
		if !strings.Contains(picture, part) {
			t.Errorf("%q is missing from\n%s", part, picture)
		}
	}
}

func TestARefusedKeyFitsOnASmallScreen(t *testing.T) {
	keys := []summary.Key{{Rule: "trial", Key: "tried", Offered: 500, Denied: 400, Shadow: true}, {Rule: "api", Key: "refused", Offered: 1, Denied: 1}}
	for i := range 200 {
		keys = append(keys, summary.Key{Rule: "api", Key: fmt.Sprint("busy", i), Offered: 100})
	}
	f := fleetOf(summary.Node{Keys: keys})
	mustShow(t, view{fleet: f, live: true, order: ByRequests}, "refused", "busy0", "(shadow) trial", "s sorts by denials")
	sorted := f.Sorted(ByDenials).Keys
	expect.Equal(t, "by denials", fmt.Sprintln(sorted[0].Key, sorted[1].Key, sorted[2].Key, len(sorted)), "refused tried busy0 100\n")
}

func TestNodesThatDifferStandOut(t *testing.T) {
	older := summary.Node{RulesVersion: "aaa111", RulesSource: "rules.yaml", Rules: []summary.Rule{{Name: "api", Shadow: true}}}
	newer := summary.Node{RulesVersion: "bbb222", RulesSource: "redis", Rules: []summary.Rule{{Name: "api"}}}
	mustShow(t, view{fleet: fleetOf(older, older, summary.Node{})}, "Rules: version aaa111 on 2 nodes", "(shadow) api")
	f := fleetOf(older, newer, newer)
	mustShow(t, view{fleet: f}, "Rules differ between nodes: bbb222 on 2 nodes, aaa111 on 1 node", "(partly shadow) api")
	expect.Equal(t, "a node's row has its source", strings.Contains(f.String(), "aaa111  rules.yaml"), true)
}

func TestKeysSortAndQuit(t *testing.T) {
	resort, quits := make(chan struct{}, 3), 0
	readKeys(t.Context(), strings.NewReader("sxSqs"), resort, func() { quits++ })
	expect.Equal(t, "sorts and quits", [2]int{len(resort), quits}, [2]int{2, 1})
}
