package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/types/known/structpb"
)

const (
	// MaxDepth is how deep descriptors may be nested.
	MaxDepth = 64
	// MaxDescriptors is how many there may be in all domains together.
	MaxDescriptors = 500_000
	// maxPathBytes is the most in a domain's name and the keys and values down to a descriptor.
	maxPathBytes = 8 << 10
	// maxAllPathBytes is the most in those of all descriptors.
	maxAllPathBytes = 64 << 20
)

// Config is the rules of all domains. It does not change, and is safe for concurrent use.
type Config struct {
	domains   map[string]*node
	rules     []*Rule
	size      int // in descriptors
	pathBytes int
}

// Rule is a limit, and how it applies.
type Rule struct {
	// Path is the domain and each key, with its value or pattern, as in "shop.path_/cart.user".
	Path string
	// Limit has the unit UNKNOWN if the rule is unlimited. Responses share it.
	Limit    *rls.RateLimitResponse_RateLimit
	Replaces []string
	Metadata *structpb.Struct

	Unlimited, ShadowMode, QuotaMode bool
	detailedMetric                   bool
}

// node is a descriptor, or a domain.
type node struct {
	entry
	rule                          *Rule // or nil
	valueToMetric, shareThreshold bool

	children map[entry]*node
	patterns []pattern // of those children that have one, in the order of the files
}

type entry struct{ key, value string }

// String is how an entry shows in a path.
func (e entry) String() string {
	if e.value == "" {
		return e.key
	}
	return e.key + "_" + e.value
}

// New checks files, and makes them a configuration. Unless merge is set, each must have its own domain.
func New(files []File, merge bool) (*Config, error) {
	c := &Config{domains: map[string]*node{}}
	for i := range files {
		if err := c.addFile(&files[i], merge); err != nil {
			return nil, fmt.Errorf("%s: %w", files[i].Name, err)
		}
	}
	return c, nil
}

func (c *Config) addFile(f *File, merge bool) error {
	switch root := c.domains[f.Domain]; {
	case f.Domain == "":
		return errors.New("the domain is missing or empty")
	case root == nil:
		c.domains[f.Domain] = new(node)
	case !merge:
		return fmt.Errorf("the domain %q is in another file too; set MERGE_DOMAIN_CONFIG=true to merge them", f.Domain)
	}
	return c.addAll(c.domains[f.Domain], f.Domain, 1, f.Descriptors)
}

func (c *Config) addAll(parent *node, parentPath string, depth int, descriptors []Descriptor) error {
	for i := range descriptors {
		d := &descriptors[i]
		c.size++
		pathBytes := len(parentPath) + len(d.Key) + len(d.Value)
		c.pathBytes += pathBytes
		switch {
		case d.Key == "":
			return d.errorf("descriptor %d under %q has no key", i+1, parentPath)
		case depth > MaxDepth:
			return d.errorf("descriptors are nested more than %d deep", MaxDepth)
		case c.size > MaxDescriptors:
			return fmt.Errorf("there are more than %d descriptors", MaxDescriptors)
		case c.pathBytes > maxAllPathBytes:
			return fmt.Errorf("the keys and values down to each descriptor come to more than %d MiB in all", maxAllPathBytes>>20)
		case pathBytes > maxPathBytes:
			return d.errorf("the keys and values down to descriptor %d under %.100q have more than %d bytes", i+1, parentPath, maxPathBytes)
		}
		path := parentPath + "." + entry{d.Key, d.Value}.String()
		child, err := parent.add(d, path)
		if err != nil {
			return d.errorf("descriptor %q: %w", path, err)
		}
		if child.rule != nil {
			c.rules = append(c.rules, child.rule)
		}
		if err := c.addAll(child, path, depth+1, d.Descriptors); err != nil {
			return err
		}
	}
	return nil
}

// errorf returns an error that starts with the descriptor's line, if it has one.
func (d *Descriptor) errorf(format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	if d.Line == 0 {
		return err
	}
	return fmt.Errorf("line %d: %w", d.Line, err)
}

// add gives n a child for a descriptor, without those nested in it.
func (n *node) add(d *Descriptor, path string) (child *node, err error) {
	child = &node{entry: entry{d.Key, d.Value}, valueToMetric: d.ValueToMetric, shareThreshold: d.ShareThreshold}
	p, isPattern := patternOf(child)
	switch {
	case n.children[child.entry] != nil:
		return nil, errors.New("its key and value are there twice")
	case d.ShareThreshold && !isPattern:
		return nil, errors.New("share_threshold needs a value with a *")
	case d.RateLimit != nil:
		if child.rule, err = newRule(d, path); err != nil {
			return nil, err
		}
	}
	if n.children == nil {
		n.children = map[entry]*node{}
	}
	n.children[child.entry] = child
	if isPattern {
		n.patterns = append(n.patterns, p)
	}
	return child, nil
}

func newRule(d *Descriptor, path string) (*Rule, error) {
	l := d.RateLimit
	unit := rls.RateLimitResponse_RateLimit_Unit(rls.RateLimitResponse_RateLimit_Unit_value[strings.ToUpper(l.Unit)])
	switch hasUnit := unit != rls.RateLimitResponse_RateLimit_UNKNOWN; {
	case l.Unlimited && hasUnit:
		return nil, errors.New("an unlimited rate_limit cannot have a unit")
	case !l.Unlimited && !hasUnit:
		return nil, fmt.Errorf("the unit %q is not second, minute, hour, day, week, month or year", l.Unit)
	case slices.Contains(l.Replaces, ""):
		return nil, errors.New("an item of replaces has no name")
	case slices.Contains(l.Replaces, l.Name):
		return nil, fmt.Errorf("the limit %q replaces itself", l.Name)
	}
	return &Rule{
		Path: path, Limit: &rls.RateLimitResponse_RateLimit{Name: l.Name, RequestsPerUnit: l.RequestsPerUnit, Unit: unit},
		Replaces: l.Replaces, Metadata: d.Metadata,
		Unlimited: l.Unlimited, ShadowMode: d.ShadowMode, QuotaMode: d.QuotaMode, detailedMetric: d.DetailedMetric,
	}, nil
}

// IsEmpty reports whether there is no domain.
func (c *Config) IsEmpty() bool { return len(c.domains) == 0 }

// Rules returns every rule, in the order of the files. The caller must not change them.
func (c *Config) Rules() []*Rule { return c.rules }

// String is the rule's line in /rlconfig.
func (r *Rule) String() string {
	return fmt.Sprintf("%s: unit=%s requests_per_unit=%d, shadow_mode: %t, quota_mode: %t",
		strings.Map(printable, r.Path), r.Limit.GetUnit(), r.Limit.GetRequestsPerUnit(), r.ShadowMode, r.QuotaMode)
}

func printable(r rune) rune {
	if unicode.IsControl(r) {
		return unicode.ReplacementChar
	}
	return r
}
