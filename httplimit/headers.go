package httplimit

import (
	"fmt"
	"math/bits"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/gate"
)

// maxInteger is the most that a structured field (RFC 9651) can hold.
const maxInteger = 999_999_999_999_999

// WriteHeaders adds to h the headers that the middleware sends for a decision: RateLimit,
// RateLimit-Policy and, for a denial, Retry-After. Of the options it heeds [WithXRateLimit] and
// [WithoutRateLimitHeaders]. A rule that fails closed in an outage gets only Retry-After, and
// the decision that comes with an error gets nothing.
func WriteHeaders(h http.Header, d allot.Decision, opts ...Option) {
	newConfig(opts).writeHeaders(h, &d)
}

// writeHeaders spells names as net/http stores them, which saves it the conversion.
func (c *config) writeHeaders(h http.Header, d *allot.Decision) {
	if d.Source == 0 || d.Rule == nil {
		return
	}
	if !d.Allowed && d.RetryAfter != allot.Never {
		h.Set("Retry-After", strconv.FormatInt(seconds(d.RetryAfter), 10))
	}
	limit := d.Rule.Limit()
	if kind := limit.Kind(); d.Reason == allot.Unavailable || kind == allot.KindUnlimited || kind == allot.KindDistinct {
		return // there is no count of requests to tell
	}
	reset := d.ResetAfter
	if !d.Allowed {
		reset = d.RetryAfter // so that the headers agree
	}
	if !c.noIETF {
		var buffer [128]byte
		name := strconv.AppendQuote(buffer[:0], policyName(d.Rule)) // on printable ASCII, Go quotes as RFC 9651 does
		h["Ratelimit-Policy"] = append(h["Ratelimit-Policy"], string(appendPolicy(name, limit)))
		item := appendParameter(name, ";r=", d.Remaining)
		if reset > 0 && reset != allot.Never {
			item = appendParameter(item, ";t=", seconds(reset))
		}
		h["Ratelimit"] = append(h["Ratelimit"], string(item))
	}
	if c.xRateLimit {
		writeXRateLimit(h, d, reset)
	}
}

func writeXRateLimit(h http.Header, d *allot.Decision, reset time.Duration) {
	if outer, err := strconv.ParseInt(h.Get("X-Ratelimit-Remaining"), 10, 64); err == nil && d.Allowed && outer <= d.Remaining {
		return
	}
	h.Set("X-Ratelimit-Limit", strconv.FormatInt(d.Limit, 10))
	h.Set("X-Ratelimit-Remaining", strconv.FormatInt(d.Remaining, 10))
	h.Del("X-Ratelimit-Reset")
	if reset != allot.Never {
		h.Set("X-Ratelimit-Reset", strconv.FormatInt(time.Now().Add(reset).Add(time.Second-1).Unix(), 10))
	}
}

// policyName is a rule's name in printable ASCII. Other bytes, and %, become %XX.
func policyName(rule *allot.Rule) string {
	name := rule.Name()
	needsEscape := func(c rune) bool { return c < ' ' || c > '~' || c == '%' }
	if !strings.ContainsFunc(name, needsEscape) {
		return name
	}
	var escaped []byte
	for _, c := range []byte(name) {
		if needsEscape(rune(c)) {
			escaped = fmt.Appendf(escaped, "%%%02X", c)
		} else {
			escaped = append(escaped, c)
		}
	}
	return string(escaped)
}

// appendPolicy gives the quota for a window of whole seconds, and never overstates it:
// 5 per 100 ms is q=50;w=1, and 1 per 1.5 s is q=1;w=2.
func appendPolicy(item []byte, limit allot.Limit) []byte {
	n, per := limit.Rate()
	switch {
	case limit.Kind() == allot.KindConcurrency:
		return append(appendParameter(item, ";q=", n), `;qu="concurrent-requests"`...)
	case per <= 0:
		return appendParameter(item, ";q=", n)
	}
	window := seconds(per)
	high, low := bits.Mul64(uint64(n), uint64(window)*uint64(time.Second))
	quota, _ := bits.Div64(high, low, uint64(per)) // at most 10^12 a microsecond: 10^18
	return appendParameter(appendParameter(item, ";q=", int64(quota)), ";w=", window)
}

func appendParameter(item []byte, prefix string, n int64) []byte {
	return strconv.AppendInt(append(item, prefix...), min(max(n, 0), maxInteger), 10)
}

func seconds(d time.Duration) int64 { return gate.RoundUp(d, time.Second) }
