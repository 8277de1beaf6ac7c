package httplimit

import (
	"errors"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/dunglas/httpsfv"
)

// requestedPause is how long a response asks its client to leave the server alone, or zero.
//
// Retry-After comes first. The headers that tell when a limit resets are sent with every
// response by many servers, so they count only with a 429, or if they say that nothing is left.
func requestedPause(resp *http.Response) time.Duration {
	limited := resp.StatusCode == http.StatusTooManyRequests
	if !limited && resp.StatusCode != http.StatusForbidden && resp.StatusCode < http.StatusInternalServerError {
		return 0 // with other statuses, Retry-After is about one resource
	}
	h, now := resp.Header, serverTime(resp.Header)
	if wait, ok := parseCount(h.Get("Retry-After-Ms"), time.Millisecond); ok {
		return wait
	}
	if wait, ok := parseWait(h.Get("Retry-After"), now); ok {
		return wait
	}
	var tightest allowance
	for i, a := range append(structuredAllowances(h), separateAllowances(h, now)...) {
		if i == 0 || a.left < tightest.left || a.left == tightest.left && a.reset > tightest.reset {
			tightest = a
		}
	}
	if limited || tightest.left == 0 {
		return tightest.reset
	}
	return 0
}

// serverTime is what the times in a response are read against: its own date, if it has one.
func serverTime(h http.Header) time.Time {
	if date, err := http.ParseTime(h.Get("Date")); err == nil {
		return date
	}
	return time.Now()
}

// allowance is the state of one of a server's limits.
type allowance struct {
	left  float64 // requests; unknownLeft if the server does not say
	reset time.Duration
}

// unknownLeft sorts between a limit that is known to be spent and one that is known not to be.
const unknownLeft = 0.5

// structuredAllowances reads the RateLimit header in the forms of the IETF's drafts:
// `"api";r=0;t=30`, `"api";a=0;w=30` and `limit=100, remaining=0, reset=30`.
func structuredAllowances(h http.Header) (all []allowance) {
	add := func(left, reset any) {
		if seconds, ok := structuredNumber(reset); ok {
			a := allowance{left: unknownLeft, reset: toDuration(seconds, time.Second)}
			if n, ok := structuredNumber(left); ok {
				a.left = n
			}
			all = append(all, a)
		}
	}
	if list, err := httpsfv.UnmarshalList(h.Values("RateLimit")); err == nil {
		for _, member := range list {
			if item, ok := member.(httpsfv.Item); ok {
				add(lookUp(item.Params.Get, "r"), lookUp(item.Params.Get, "t"))
				add(lookUp(item.Params.Get, "a"), lookUp(item.Params.Get, "w"))
			}
		}
	} else if fields, err := httpsfv.UnmarshalDictionary(h.Values("RateLimit")); err == nil {
		add(lookUp(fields.Get, "remaining"), lookUp(fields.Get, "reset"))
	}
	return all
}

// lookUp returns a parameter or a field, or nil.
func lookUp[T any](get func(string) (T, bool), name string) any {
	value, _ := get(name)
	return value
}

func structuredNumber(value any) (n float64, ok bool) {
	switch v := value.(type) {
	case httpsfv.Item:
		return structuredNumber(v.Value)
	case int64:
		return float64(v), v >= 0
	case float64:
		return v, v >= 0
	}
	return 0, false
}

// separateAllowances reads pairs such as X-RateLimit-Remaining and X-RateLimit-Reset.
func separateAllowances(h http.Header, now time.Time) (all []allowance) {
	for _, prefix := range []string{"RateLimit-", "X-RateLimit-", "X-Rate-Limit-"} {
		reset, ok := parseCount(h.Get(prefix+"Reset-After"), time.Second)
		if !ok {
			reset, ok = parseReset(h.Get(prefix+"Reset"), now)
		}
		if !ok {
			continue
		}
		left, ok := parseNumber(h.Get(prefix + "Remaining"))
		if !ok {
			left = unknownLeft
		}
		all = append(all, allowance{left, reset})
	}
	return all
}

// parseReset is parseWait for a header that may also hold a Unix time, in seconds or
// milliseconds. No limit lasts for decades, so the size of a number tells which it is.
func parseReset(text string, now time.Time) (wait time.Duration, ok bool) {
	n, _ := parseNumber(text)
	nowMillis := float64(now.UnixMilli())
	switch {
	case n > nowMillis/2:
		return toDuration(n-nowMillis, time.Millisecond), true
	case n*1000 > nowMillis/2:
		return toDuration(n*1000-nowMillis, time.Millisecond), true
	}
	return parseWait(text, now)
}

// parseWait reads seconds, a length such as 1m30s, or a date.
func parseWait(text string, now time.Time) (wait time.Duration, ok bool) {
	if wait, ok := parseCount(text, time.Second); ok {
		return wait, true
	}
	text = strings.TrimSpace(text)
	if wait, err := time.ParseDuration(text); err == nil && wait >= 0 {
		return wait, true
	}
	if until, err := http.ParseTime(text); err == nil {
		return max(until.Sub(now), 0), true
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00"} {
		if until, err := time.Parse(layout, text); err == nil {
			return max(until.Sub(now), 0), true
		}
	}
	return 0, false
}

// parseCount reads a number of some unit.
func parseCount(text string, unit time.Duration) (wait time.Duration, ok bool) {
	n, ok := parseNumber(text)
	return toDuration(n, unit), ok
}

// parseNumber reads a number that is not negative. One that is too large comes out as infinity.
func parseNumber(text string) (n float64, ok bool) {
	n, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil && !errors.Is(err, strconv.ErrRange) || n < 0 || math.IsNaN(n) {
		return 0, false
	}
	return n, true
}

// toDuration keeps n units between zero and a century, which a Duration can hold.
func toDuration(n float64, unit time.Duration) time.Duration {
	const century = 100 * 365 * 24 * time.Hour
	return time.Duration(min(max(n*float64(unit), 0), float64(century)))
}
