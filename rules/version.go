package rules

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/allot/allot/internal/pushed"
)

// version is a checked Config, and where it came from. It never changes.
type version struct {
	config *Config
	id     string // a short digest, the same on every node
	source pushed.Source
	path   string // if it is from a file
	text   string // unless it is from code
}

// parseVersion returns the version of a text. Errors call the text by name.
func parseVersion(source pushed.Source, name, text string) (*version, error) {
	c, err := Parse(name, []byte(text))
	if err != nil {
		return nil, err
	}
	v := &version{config: c, id: pushed.Version(text), source: source, text: text}
	if source == pushed.FromFile {
		v.path = name
	}
	return v, nil
}

// codeVersion returns the version of a copy of c, since the caller may go on to change c.
func codeVersion(c *Config) (*version, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	return &version{config: c.clone(), id: pushed.Version(c.describe()), source: pushed.FromCode}, nil
}

func (v *version) logArgs() []any {
	args := []any{"version", v.id, "source", string(v.source), "rules", len(v.config.Rules)}
	if v.path != "" {
		args = append(args, "path", v.path)
	}
	return args
}

// describe returns a text that is the same for equal Configs in any process. Of a rule's
// Options, which are functions, it has only the number.
func (c *Config) describe() string {
	var text strings.Builder
	encoder := json.NewEncoder(&text) // unlike fmt, it follows pointers
	fmt.Fprintf(&text, "%q %q %d\n", c.Allow, c.Deny, c.IPv6Prefix)
	for _, r := range c.Rules {
		fmt.Fprintln(&text, r.Limit, r.Terms.Zone, len(r.Options))
		for _, o := range r.Overrides {
			fmt.Fprintln(&text, o.Limit)
			if o.Terms != nil {
				fmt.Fprintln(&text, o.Terms.Zone)
			}
		}
		r.Options = nil
		_ = encoder.Encode(r) //nolint:staticcheck // it has no functions left, and its numbers have been checked
	}
	return text.String()
}

// clone returns a copy of c that has rules, lists and matches of its own.
func (c *Config) clone() *Config {
	clone := *c
	clone.Allow, clone.Deny = cloneEach(c.Allow, Match.clone), cloneEach(c.Deny, Match.clone)
	clone.Rules = cloneEach(c.Rules, func(r Rule) Rule {
		r.Match, r.By, r.Options = r.Match.clone(), slices.Clone(r.By), slices.Clone(r.Options)
		r.Ban, r.Adapt = cloneValue(r.Ban), cloneValue(r.Adapt)
		r.Overrides = cloneEach(r.Overrides, func(o Override) Override {
			o.Match, o.Terms = o.Match.clone(), cloneValue(o.Terms)
			return o
		})
		return r
	})
	return &clone
}

func (m Match) clone() Match {
	clone := make(Match, len(m))
	for name, values := range m {
		clone[name] = slices.Clone(values)
	}
	return clone
}

func cloneEach[T any](items []T, clone func(T) T) []T {
	clones := slices.Clone(items)
	for i, item := range items {
		clones[i] = clone(item)
	}
	return clones
}

func cloneValue[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}
