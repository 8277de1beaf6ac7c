package beside

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// generator makes configurations and requests. It keeps clear of the differences that docs/envoy.md lists.
type generator struct {
	*rand.Rand
	// allDeny leaves out limits that do not deny by themselves, and descriptors that come twice.
	allDeny bool
	files   []file
}

var (
	keys     = []string{"path", "user", "ip"}
	values   = []string{"ab", "abc", "b", "10.0.0.1", "é :|=", ""}
	patterns = []string{"a*", "*b", "a*c", "*", "1*.*.1"}
	names    = []string{"base", "plan"}
	units    = []string{"second", "Minute", "HOUR", "day", "week", "month", "year"}
	limits   = []uint32{0, 1, 3, 5, 10, 10, 25, 31, 100, 1000, 100_000}
	hits     = []uint64{0, 0, 1, 2, 3, 7, 40, 5000}
)

func pick[T any](g *generator, from []T) T { return from[g.IntN(len(from))] }

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func newGenerator(seed uint64, allDeny bool) *generator {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), allDeny: allDeny}
	for i := range 6 {
		g.files = append(g.files, file{fmt.Sprint("domain", i), g.level(1, i%2 == 0)})
	}
	return g
}

// level returns sibling descriptors, which have either metadata or values in their metrics.
func (g *generator) level(depth int, withMetadata bool) (level []descriptor) {
	for range 2 + g.IntN(8/depth) {
		d := descriptor{Key: pick(g, keys), Value: pick(g, pick(g, [][]string{values, patterns, {""}}))}
		if slices.ContainsFunc(level, func(other descriptor) bool { return other.Key == d.Key && other.Value == d.Value }) {
			continue
		}
		d.ShareThreshold = strings.Contains(d.Value, "*") && g.oneIn(2)
		d.ShadowMode, d.QuotaMode = !g.allDeny && g.oneIn(6), !g.allDeny && g.oneIn(5)
		d.DetailedMetric, d.ValueToMetric = !withMetadata && g.oneIn(4), !withMetadata && g.oneIn(4)
		if withMetadata && g.oneIn(2) {
			d.Metadata = map[string]string{pick(g, keys): pick(g, values)}
		}
		if !g.oneIn(6) {
			d.RateLimit = g.limit()
		}
		if depth < 3 && g.oneIn(2) {
			d.Descriptors = g.level(depth+1, withMetadata)
		}
		level = append(level, d)
	}
	return level
}

func (g *generator) limit() *rateLimit {
	l := &rateLimit{RequestsPerUnit: pick(g, limits), Unit: pick(g, units)}
	if g.oneIn(12) {
		l = &rateLimit{Unlimited: true}
	}
	if g.oneIn(3) {
		l.Name = pick(g, names)
	}
	if other := pick(g, names); g.oneIn(6) && other != l.Name {
		l.Replaces = []map[string]string{{"name": other}}
	}
	return l
}

// request returns one without limits of its own.
func (g *generator) request() *rls.RateLimitRequest {
	r := &rls.RateLimitRequest{Domain: pick(g, g.files).Domain}
	if g.oneIn(50) {
		r.Domain = "unknown"
	}
	if g.oneIn(4) {
		r.HitsAddend = uint32(pick(g, hits))
	}
	for range 1 + g.IntN(4) {
		d := new(common.RateLimitDescriptor)
		for more := true; more; more = g.oneIn(3) {
			value := pick(g, values)
			if g.oneIn(2) { // most keys would soon be over for good
				value = fmt.Sprint("a", g.IntN(30))
			}
			d.Entries = append(d.Entries, &common.RateLimitDescriptor_Entry{Key: pick(g, keys), Value: value})
		}
		if g.oneIn(5) {
			d.HitsAddend = wrapperspb.UInt64(pick(g, hits))
		}
		r.Descriptors = append(r.Descriptors, d)
	}
	return r
}

// override gives a descriptor a limit of its own at times, in the unit of its rule.
func (g *generator) override(d *common.RateLimitDescriptor, unit string) {
	if number, ok := typev3.RateLimitUnit_value[unit]; ok && number != 0 && g.oneIn(12) {
		d.Limit = &common.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: pick(g, limits), Unit: typev3.RateLimitUnit(number)}
	}
}
