package rules

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	_ "time/tzdata" // so that a file means the same on a node that has no zone database

	"go.yaml.in/yaml/v3"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/rate"
)

var asKind = oneOf(map[string]allot.Kind{
	"token-bucket": allot.KindTokenBucket, "leaky-bucket": allot.KindLeakyBucket, "cooldown": allot.KindCooldown,
	"fixed-window": allot.KindFixedWindow, "sliding-window": allot.KindSlidingWindow, "calendar": allot.KindCalendar,
	"quota": allot.KindQuota, "distinct": allot.KindDistinct, "concurrency": allot.KindConcurrency,
})

// shape is what a rule's limit has in common with those of its overrides.
type shape struct {
	kind        allot.Kind
	zone        *time.Location
	until       time.Time
	approximate bool
}

func (r *reader) shape(rule *yaml.Node, f fields) shape {
	s := shape{kind: allot.KindTokenBucket, zone: cmp.Or(scalar(r, f["zone"], "zone", asZone), time.UTC)}
	if f["kind"] != nil {
		if s.kind = scalar(r, f["kind"], "kind", asKind); s.kind == 0 {
			return s
		}
	}
	s.until = scalar(r, f["until"], "until", func(text string) (time.Time, error) { return asInstant(text, s.zone) })
	s.approximate = scalar(r, f["approximate"], "approximate", asBool)
	quota := s.kind == allot.KindQuota
	switch {
	case quota && f["until"] == nil:
		r.fail(rule, errors.New(`a quota needs "until", its end`))
	case !quota && f["until"] != nil:
		r.fail(f["until"], errors.New(`"until" needs "kind: quota"`))
	case !quota && s.kind != allot.KindCalendar && f["zone"] != nil:
		r.fail(f["zone"], errors.New(`"zone" needs "kind: calendar" or "kind: quota"`))
	case s.kind != allot.KindDistinct && f["approximate"] != nil:
		r.fail(f["approximate"], errors.New(`"approximate" needs "kind: distinct"`))
	}
	return s
}

// limit reads the "limit" and "burst" of a rule or an override.
func (r *reader) limit(owner *yaml.Node, f fields, s shape) allot.Limit {
	if f["limit"] == nil {
		r.fail(owner, errors.New(`"limit" is missing`))
	}
	if s.kind == 0 { // that has been reported
		return allot.Limit{}
	}
	limit := scalar(r, f["limit"], "limit", s.parse)
	if f["burst"] != nil && limit != (allot.Limit{}) {
		if limit.Kind() != allot.KindTokenBucket {
			r.fail(f["burst"], errors.New("only a token bucket has a burst"))
		}
		limit = limit.WithBurst(scalar(r, f["burst"], "burst", asPositive))
	}
	return limit
}

// anchor returns a limit from the date in the field "from", which may be nil or name an attribute.
func (r *reader) anchor(limit allot.Limit, from *yaml.Node, s shape) allot.Limit {
	if from == nil || s.kind == 0 {
		return limit
	}
	return scalar(r, from, "from", func(text string) (allot.Limit, error) {
		switch {
		case s.kind != allot.KindCalendar:
			return limit, errors.New(`it needs "kind: calendar"`)
		case limit.Kind() != allot.KindCalendar || !startsAsNumber(text):
			return limit, nil
		}
		return withAnchor(limit, text, s.zone)
	})
}

func (s shape) parse(text string) (allot.Limit, error) {
	switch text = strings.TrimSpace(text); {
	case strings.EqualFold(text, "unlimited"):
		return allot.Unlimited(), nil
	case s.kind == allot.KindQuota:
		n, err := rate.ParseCount(text)
		return allot.Quota(n, s.until), err
	case s.kind == allot.KindConcurrency:
		n, err := rate.ParseCount(text)
		return allot.Concurrency(n), err
	case s.kind == allot.KindCooldown:
		if r, err := rate.Parse(text); err == nil && r.N == 1 && !r.Monthly {
			return allot.Cooldown(r.Per), nil
		}
		pause, err := asSpan(text)
		return allot.Cooldown(pause), err
	case text == "0":
		text = "0/day"
	}

	r, err := rate.Parse(text)
	switch {
	case err != nil:
		return allot.Limit{}, err
	case s.kind == allot.KindCalendar:
		period := map[time.Duration]allot.Period{rate.Day: allot.Day, rate.Week: allot.Week, 0: allot.Month}[r.Per]
		if period == 0 {
			err = fmt.Errorf("a calendar counts per day, week or month, not %v", r)
		}
		return allot.Calendar(r.N, period, s.zone), err
	case r.Monthly:
		return allot.Limit{}, errors.New(`months differ in length; add "kind: calendar", or count per 30d`)
	case s.kind == allot.KindLeakyBucket:
		return allot.LeakyBucket(r.N, r.Per), nil
	case s.kind == allot.KindFixedWindow:
		return allot.FixedWindow(r.N, r.Per), nil
	case s.kind == allot.KindSlidingWindow:
		return allot.SlidingWindow(r.N, r.Per), nil
	case s.kind == allot.KindDistinct && s.approximate:
		return allot.Distinct(r.N, r.Per).Approximate(), nil
	case s.kind == allot.KindDistinct:
		return allot.Distinct(r.N, r.Per), nil
	}
	return allot.TokenBucket(r.N, r.Per), nil
}

// zoneName is the form of the IANA's names. It leaves out the files that only some machines
// have, such as localtime and posix/Europe/Berlin.
var zoneName = regexp.MustCompile(`^[A-Z][\w+-]*(/[A-Z][\w+-]*)*$`)

func asZone(name string) (*time.Location, error) {
	if name == "Local" || name != "" && !zoneName.MatchString(name) {
		return nil, fmt.Errorf("nodes may differ on what %q is; name a zone as the IANA does, such as Europe/Berlin", name)
	}
	return time.LoadLocation(name)
}

var dateSpellings = strings.NewReplacer("/", "-", "T", " ", " Z", "Z", " UTC", "Z", " +", "+", " -", "-")

// asInstant reads a date, year first, with or without a time and an offset.
func asInstant(text string, zone *time.Location) (time.Time, error) {
	usual := time.RFC3339 // a request's anchor should not have to try them all
	if len(text) == len(time.DateOnly) {
		usual = time.DateOnly
	}
	if t, err := time.ParseInLocation(usual, text, zone); err == nil {
		return t, nil
	}
	spelt := dateSpellings.Replace(strings.ToUpper(text))
	for _, clock := range []string{"", " 15:04", " 15:04:05"} {
		for _, offset := range []string{"", "Z07:00", "Z0700", "Z07"} {
			if t, err := time.ParseInLocation("2006-1-2"+clock+offset, spelt, zone); err == nil {
				return t, nil
			}
		}
	}
	return time.Time{}, fmt.Errorf("%q must have the year first, such as 2030-11-29 18:00 or 2030-11-29T18:00:00+01:00", text)
}
