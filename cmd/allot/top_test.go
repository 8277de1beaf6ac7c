package main

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/cmd/allot/internal/top"
	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/rules"
)

// watchedNode is a node, and a way to see it as top does.
type watchedNode struct {
	t      *testing.T
	server *redistest.Server
	client *redis.Client
	lim    *allot.Limiter
	set    *rules.Set
}

func watchNode(t *testing.T, text string) *watchedNode {
	t.Parallel()
	n := &watchedNode{t: t, server: redistest.Start(t)}
	n.client = n.server.Client(t)
	var err error
	n.lim, err = allot.New(n.client, allot.WithTimeout(5*time.Second))
	expect.NoError(t, err)
	t.Cleanup(func() { n.lim.Close() })
	n.set, err = rules.New(n.lim, n.parse(text), rules.WithLogger(slog.New(slog.DiscardHandler)))
	expect.NoError(t, err)
	t.Cleanup(func() { n.set.Close() })
	return n
}

func (n *watchedNode) parse(text string) *rules.Config {
	c, err := rules.Parse("rules.yaml", []byte(text))
	expect.NoError(n.t, err)
	return c
}

func (n *watchedNode) send(times int, request rules.Attributes) {
	for range times {
		_, err := n.set.Allow(n.t.Context(), request)
		expect.NoError(n.t, err)
	}
}

// await runs traffic again and again, until top reads a fleet that is ready.
func (n *watchedNode) await(traffic func(), ready func(top.Fleet) bool) (f top.Fleet) {
	n.t.Helper()
	reader := top.NewReader(n.server.Client(n.t), n.lim.Prefix())
	redistest.Await(n.t, "top to show the traffic", func() bool {
		traffic()
		f, _ = reader.Read(n.t.Context())
		return ready(f)
	})
	return f
}

func (n *watchedNode) run(line string) string {
	stdout, _ := start(n.t, line+" --redis redis://"+n.server.Addr).end(0)
	return stdout
}

func TestTopCountsRequestsAndMarksShadowRules(t *testing.T) {
	n := watchNode(t, `rules:
  - {name: all, limit: 1000000/s}
  - {name: client, by: ip, limit: 1000000/s}
  - {name: trial, by: ip, limit: 1/h, shadow: true}`)
	traffic := func() { n.send(20, rules.Attributes{"ip": "192.0.2.1"}) }
	f := n.await(traffic, func(f top.Fleet) bool { return len(f.Rules) == 3 && f.Allowed > 0 })
	expect.Equal(t, "requests denied", f.Denied, 0)
	for _, r := range f.Rules {
		expect.Between(t, r.Name+"'s decisions for each request", (r.Allowed+r.Denied)/f.Allowed, 0.7, 1.3)
		expect.Equal(t, r.Name+" is a shadow rule", r.Shadow, r.Name == "trial")
	}
	mustContain(t, f.String(), "allowed, 0/s denied", "(shadow) trial")

	expect.NoError(t, n.set.Load(n.parse("rules: [{name: all, limit: 1000000/s}]")))
	f = n.await(traffic, func(f top.Fleet) bool { return len(f.Rules) == 1 })
	if picture := f.String(); strings.Contains(picture, "trial") || strings.Contains(picture, "client") {
		t.Errorf("deleted rules stay:\n%s", picture)
	}
}

func TestTopCountsACallWithSeveralChecksOnce(t *testing.T) {
	n := watchNode(t, "rules: []")
	wide, err := n.lim.Rule("wide", allot.TokenBucket(1e6, time.Second))
	expect.NoError(t, err)
	traffic := func() {
		for range 20 {
			_, err := n.lim.AllowAll(t.Context(), allot.Check{Rule: wide, Key: "a"}, allot.Check{Rule: wide, Key: "b"})
			expect.NoError(t, err)
		}
	}
	f := n.await(traffic, func(f top.Fleet) bool { return f.Allowed > 0 })
	expect.Between(t, "decisions for each request", f.Rules[0].Allowed/f.Allowed, 1.6, 2.4)
}

func TestTopListsAQuietClientThatIsRefused(t *testing.T) {
	n := watchNode(t, `
deny: {ip: 203.0.113.0/24}
rules:
  - {name: api, by: user, limit: 1000000/s, overrides: [{match: {user: kim}, limit: 0}]}`)
	traffic := func() {
		for user := range 2 * summary.MaxKeys {
			n.send(3, rules.Attributes{"user": fmt.Sprint("busy", user)})
		}
		n.send(2, rules.Attributes{"user": "kim"})
		n.send(1, rules.Attributes{"ip": "203.0.113.9"})
	}
	f := n.await(traffic, func(f top.Fleet) bool { return len(f.Rules) == 2 && len(f.Keys) == summary.MaxKeys })
	mustContain(t, f.String(), "kim", "203.0.113.9", "#deny", "the deny list")
	expect.Between(t, "requests denied for each denial", f.Denied/(f.Rules[0].Denied+f.Rules[1].Denied), 0.6, 1.4)

	expect.NoError(t, json.Unmarshal([]byte(n.run("top --json --sort denials")), &f))
	expect.Equal(t, "the first keys by denials", f.Keys[0].Key+" "+f.Keys[1].Key, "kim 203.0.113.9")
	_, stderr := start(t, "top --sort name").end(exitError)
	mustContain(t, stderr, "want requests or denials")
}

func TestSecretsAreNotShownOrPublished(t *testing.T) {
	n := watchNode(t, `rules:
  - {name: bearer, by: "header:Authorization", limit: 1000000/s}
  - {name: mail, by: email, hash: true, missing: skip, limit: 1000000/s}`)
	long := "Bearer hunter2" + strings.Repeat("x", 200) // two that differ only at the end
	traffic := func() {
		n.send(30, rules.Attributes{"header:authorization": long + "1", "email": "hunter2@example.com"})
		n.send(3, rules.Attributes{"header:authorization": long + "2"})
		n.send(3, rules.Attributes{"header:authorization": "hunter2"})
	}
	f := n.await(traffic, func(f top.Fleet) bool { return len(f.Keys) == 4 })
	mustContain(t, f.String(), summary.Mask(long+"1"), summary.Mask(long+"2"), summary.Mask("hunter2"), summary.Mask("hunter2@example.com"))

	published, err := n.client.HGet(t.Context(), "allot:1:_:node:"+f.Nodes[0].ID, "summary").Result()
	expect.NoError(t, err)
	completed, _ := start(t, "__complete inspect --redis redis://"+n.server.Addr, "bearer", "").end(0)
	for what, text := range map[string]string{"the summary": published, "top": n.run("top --json"), "completion": completed} {
		if strings.Contains(text, "hunter2") {
			t.Errorf("%s has a secret: %s", what, text)
		}
	}
	redistest.Await(t, "the rules' secrecy to be published", func() bool {
		limits := n.client.HGetAll(t.Context(), "allot:1:_:limits").Val()
		return strings.Contains(limits["bearer"], `"keys":"masked"`) && strings.Contains(limits["mail"], `"keys":"hashed"`)
	})
}
