package accesslog

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
)

var (
	errTime = errors.New("its time is not like 10/Oct/2030:13:55:36 +0200 or 2030-10-10T13:55:36Z, nor a Unix time")
	errYear = errors.New("its time is not between 1973 and 2200")
)

// layouts may all have a fraction after the seconds. Without an offset, a time is in UTC.
var layouts = []string{
	"2/Jan/2006:15:04:05 -0700", time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05",
	"2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05Z0700", "2006-01-02 15:04:05Z07", "2006-01-02 15:04:05 Z07:00",
	"2006-01-02 15:04:05 -0700", "2006-01-02 15:04:05 UTC", "2006-01-02 15:04:05 -0700 MST", time.DateTime,
	"2006/01/02 15:04:05", "2/Jan/2006:15:04:05 -07:00", "2/Jan/2006:15:04:05",
}

// The range of times, in Unix seconds. It is narrow enough to tell seconds from milliseconds.
const (
	firstSecond = 1e8
	lastSecond  = 7_258_118_400
)

// timeParser reads times. It is quickest when they repeat, or have one layout.
type timeParser struct {
	recent [16]parsedTime // by a hash of the text
	last   time.Time      // that was not among them
	layout int            // that fitted last
}

type parsedTime struct {
	text string
	at   int64
}

// parse returns a time in Unix microseconds.
func (p *timeParser) parse(text string) (int64, error) {
	known := &p.recent[xxhash.Sum64String(text)%uint64(len(p.recent))]
	if known.text == text {
		return known.at, nil
	}
	t, ok := unixTime(text)
	for tried := 0; !ok && tried < len(layouts); tried++ {
		var err error
		t, err = time.ParseInLocation(layouts[p.layout], strings.Trim(text, "[]"), time.UTC)
		if ok = err == nil; !ok {
			p.layout = (p.layout + 1) % len(layouts)
		}
	}
	switch {
	case !ok:
		return 0, errTime
	case t.Unix() < firstSecond || t.Unix() >= lastSecond:
		return 0, errYear
	}
	p.last, *known = t, parsedTime{strings.Clone(text), t.UnixMicro()}
	return known.at, nil
}

// unixTime reads a number of seconds, or of milli-, micro- or nanoseconds.
func unixTime(text string) (time.Time, bool) {
	if strings.Contains(text, ":") {
		return time.Time{}, false
	}
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || !(n >= 0 && n < 1e19) {
		return time.Time{}, false
	}
	// A float64 has a precision of a quarter of a microsecond at today's dates.
	for _, micros := range [...]float64{1e6, 1e3, 1, 1e-3} {
		if n*micros < lastSecond*1e6 {
			return time.UnixMicro(int64(n*micros + 0.5)).UTC(), true
		}
	}
	return time.Time{}, false
}
