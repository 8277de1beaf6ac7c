// Package accesslog reads web servers' access logs as requests with attributes, in order of time.
//
// It knows the common and combined formats of nginx and Apache, and JSON lines. Each line is
// taken by itself, so one log may mix them.
package accesslog

import (
	"io"
	"time"
)

// Entry is a request.
type Entry struct {
	At     int64    // in Unix microseconds
	Values []string // of the schema's attributes, in its order; empty where one is missing
}

// Log is an input, which may be compressed with gzip.
type Log struct {
	Name string
	io.Reader
}

// Stats describes the lines that have been read.
type Stats struct {
	Lines      int64 // that are not blank
	Unreadable int64
	FirstFault *Fault // nil if all could be read

	// Late counts the requests that were too far out of order to be put in their place.
	Late int64
	// HasFractions is whether any time was finer than a second.
	HasFractions bool
	// Zone is the offset from UTC of the first line that was read.
	Zone *time.Location
}

// Fault is a line that could not be read.
type Fault struct {
	Log    string `json:"log"`
	Line   int64  `json:"line"`
	Reason string `json:"reason"`
	Text   string `json:"text"` // its start, without what looks like a credential
}

// Lines are put in order within their log, and again once the logs are merged. The first keeps a
// line with a wild time from holding up its whole log.
const (
	logLookahead = 256
	// Lookahead is how many lines a line may come too late, and still be put in its place.
	Lookahead = 50_000
)

// Reader merges logs by time. Its memory does not grow with their length.
type Reader struct {
	Stats
	ordered *sorter
	latest  int64
	values  []string
}

// NewReader returns a reader of logs. Of requests with the same time, those of an earlier log or
// line come first.
func NewReader(schema *Schema, logs []Log) *Reader {
	r := new(Reader)
	var sources []source
	for _, log := range logs {
		sources = append(sources, newSorter(newScanner(log, schema, &r.Stats), logLookahead))
	}
	r.ordered = newSorter(merge(sources), Lookahead)
	return r
}

// Next returns the next request, or [io.EOF]. Time never goes back: a request that is too late
// gets the time of the one before. The next call overwrites the entry's slice of values.
func (r *Reader) Next() (Entry, error) {
	next, err := r.ordered.next()
	if err != nil {
		return Entry{}, err
	}
	if next.at < r.latest {
		r.Late++
	}
	r.latest = max(r.latest, next.at)
	r.values = next.values.appendTo(r.values[:0])
	return Entry{At: r.latest, Values: r.values}, nil
}
