package allot

import (
	"context"
	"log/slog"
	"strings"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/remote"
)

// Mask returns what can stand for a key that is a credential: "sha256-" and the first 18 bytes of
// its SHA-256, in URL-safe base64. Pass it in place of an API key or a token, and the secret shows
// nowhere: not in Redis, [Limiter.HotKeys], a log or allot top. Rules files mask such keys by
// themselves, in the same way.
func Mask(key string) string { return summary.Mask(key) }

// show returns what may be shown of a key: its mask if it is secret, or else no more than its start.
func (s *ruleState) show(key string) string { return hotkey.Shorten(s.facts().Keys.Show(key)) }

// keep returns what a hot key remembers of a key: all of it if it is short. A long secret is
// masked now, since its start would not tell it from others.
func (s *ruleState) keep(key string) string {
	if len(key) > hotkey.LongestName {
		return s.show(key)
	}
	return strings.Clone(key)
}

// showRecord returns the name of a record, with a secret key masked.
func (l *Limiter) showRecord(name string) string {
	subject := remote.SubjectOf(name)
	rule := l.ruleOf(subject)
	if rule == nil || rule.facts().Keys == summary.Open {
		return name
	}
	_, key := remote.ReadSubject(subject)
	return strings.ReplaceAll(name, subject, rule.subjects+rule.facts().Keys.ShowStored(key))
}

// maskingHandler is the link's log. The link knows only the names of records, and logs one as "key".
type maskingHandler struct {
	slog.Handler
	lim *Limiter
}

func (h maskingHandler) Handle(ctx context.Context, r slog.Record) error {
	masked := slog.NewRecord(r.Time, r.Level, r.Message, r.PC)
	for attr := range r.Attrs {
		if attr.Key == "key" {
			attr.Value = slog.StringValue(h.lim.showRecord(attr.Value.String()))
		}
		masked.AddAttrs(attr)
	}
	return h.Handler.Handle(ctx, masked)
}
