package gateway

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/rules"
)

// WarnOfAttributes logs the attributes in c that only a Go program could supply.
func WarnOfAttributes(c *rules.Config, log *slog.Logger) {
	var names []string
	matches := slices.Concat(c.Allow, c.Deny)
	for _, r := range c.Rules {
		names, matches = append(append(names, r.By...), r.CostFrom, r.Of), append(matches, r.Match)
		for _, o := range r.Overrides {
			matches = append(matches, o.Match)
		}
	}
	for _, m := range matches {
		names = slices.AppendSeq(names, maps.Keys(m))
	}
	known := map[string]bool{"": true, "ip": true, "path": true, "method": true, "host": true}
	for _, name := range names {
		if name = rules.Canonical(name); !known[name] && !strings.Contains(name, ":") {
			known[name] = true
			log.Warn("allot: an attribute is always missing at a gateway; use header:NAME or query:NAME", "attribute", name)
		}
	}
}

// WarnOfConcurrency logs each of lim's concurrency rules once, until ctx ends. It keeps
// looking, since a reload may bring more.
func WarnOfConcurrency(ctx context.Context, lim *allot.Limiter, log *slog.Logger) {
	warned := map[string]bool{}
	for {
		for _, r := range lim.Stats().Rules {
			if r.Limit.Kind() == allot.KindConcurrency && !warned[r.Name] {
				warned[r.Name] = true
				log.Warn("allot: a concurrency rule does not limit requests in progress here: a gateway cannot see them end", "rule", r.Name)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(2 * time.Second):
		}
	}
}
