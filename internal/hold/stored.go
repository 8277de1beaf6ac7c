package hold

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/allot/allot/internal/fair"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// This file is what a hold's record stores for the nodes: its answer and its parts. Each is a head
// and then, after semicolons, something for each take. For a TakeHold, the script adds the latter.

// Answer is what an attempt was told, for its repeats. Its head is "checks,rank,rank…".
type Answer struct {
	Checks  string // a digest of what was asked for, in any order
	Ranks   []int  // for each check, its place in the order that the digest has
	Results []Result
}

// Result is the answer to one check, which is stored as "left,reset,retry,reason".
type Result struct {
	Left         int64
	Reset, Retry local.Micros
	Reason       uint8 // zero unless it was denied
}

func (a *Answer) encode() string {
	if a == nil {
		return ""
	}
	text := []byte(a.Checks)
	for _, rank := range a.Ranks {
		text = strconv.AppendInt(append(text, ','), int64(rank), 10)
	}
	for _, r := range a.Results {
		text = fmt.Appendf(text, ";%d,%d,%d,%d", r.Left, r.Reset, r.Retry, r.Reason)
	}
	return string(text)
}

func decodeAnswer(text string) (*Answer, error) {
	sections := strings.Split(text, ";")
	head, results := strings.Split(sections[0], ","), sections[1:]
	a := &Answer{Checks: head[0], Ranks: make([]int, len(results)), Results: make([]Result, len(results))}
	isSound := len(head) == len(sections)
	for i := 0; isSound && i < len(results); i++ {
		r := &a.Results[i]
		_, err := fmt.Sscanf(head[i+1]+","+results[i], "%d,%d,%d,%d,%d", &a.Ranks[i], &r.Left, &r.Reset, &r.Retry, &r.Reason)
		isSound = err == nil && a.Ranks[i] >= 0 && a.Ranks[i] < len(results)
	}
	if !isSound {
		return nil, fmt.Errorf("the hold's answer, %q, cannot be read", text)
	}
	return a, nil
}

// Part is a part of a hold, and its record.
type Part struct {
	local.Target
	local.HoldPart
	Tenant fair.ID // whose share has paid for it, or zero
}

// partTicket names a part by its attempt, its place among the attempt's checks, and the id.
func partTicket(attempt string, check int, id string) string {
	return attempt + "." + strconv.Itoa(check) + ":" + id
}

func readTicket(ticket string) (attempt, id string) {
	part, id, _ := strings.Cut(ticket, ":")
	attempt, _, _ = strings.Cut(part, ".")
	return attempt, id
}

// storedPart is all that a node needs to end a part, even if it does not have the rule. The head is
// a list of these in JSON, and their stamps follow it.
type storedPart struct {
	Record string       `json:"record,omitzero"` // its name in Redis, without the space
	Key    [3]uint64    `json:"key,omitzero"`    // or its key in memory
	Limit  *storedLimit `json:"limit"`
	Ticket string       `json:"ticket"` // without the id
	Cost   int64        `json:"cost"`
	Tenant fair.ID      `json:"tenant,omitzero"`
}

type storedLimit struct {
	Kind   local.Kind   `json:"kind"`
	N      int64        `json:"n"`
	Per    local.Micros `json:"per,omitzero"`
	Burst  int64        `json:"burst"`
	Until  local.Micros `json:"until,omitzero"`
	Zone   string       `json:"zone,omitzero"`
	Offset int          `json:"offset,omitzero"` // of the zone, in seconds,
	At     local.Micros `json:"at,omitzero"`     // at this time
	Anchor local.Micros `json:"anchor,omitzero"`
	Epoch  local.Micros `json:"epoch,omitzero"`
	Whole  *storedLimit `json:"whole,omitzero"`
}

// encodeParts leaves out stamps that are not known yet.
func encodeParts(parts []Part, space remote.Space, date local.Micros) string {
	stored := make([]storedPart, len(parts))
	for i, p := range parts {
		ticket, _, _ := strings.Cut(p.Ticket, ":")
		stored[i] = storedPart{
			Record: strings.TrimPrefix(p.Name, string(space)), Limit: storeLimit(p.Limit, date), Ticket: ticket, Cost: p.Cost, Tenant: p.Tenant,
		}
		if p.Name == "" {
			stored[i].Key = [3]uint64{uint64(uint32(p.Key.Group)), p.Key.Hash, p.Key.Check}
		}
	}
	text, _ := json.Marshal(stored) // it has only numbers and strings
	for _, p := range parts {
		if p.Stamp != 0 {
			text = strconv.AppendInt(append(text, ';'), int64(p.Stamp), 10)
		}
	}
	return string(text)
}

func decodeParts(text, id string, space remote.Space) ([]Part, error) {
	var stored []storedPart
	headEnd := strings.LastIndexByte(text, ']') + 1
	if err := json.Unmarshal([]byte(text[:headEnd]), &stored); err != nil {
		return nil, fmt.Errorf("the hold's parts cannot be read: %w", err)
	}
	parts, stamps := make([]Part, len(stored)), strings.Split(text[headEnd:], ";")[1:]
	for i, s := range stored {
		if s.Limit == nil || len(stamps) != len(stored) {
			return nil, fmt.Errorf("the hold's part of %q lacks its limit or its stamp", s.Record)
		}
		stamp, _ := strconv.ParseInt(stamps[i], 10, 64) // no record has a part with a wrong one
		limit := s.Limit.load()
		target := local.Target{Limit: limit, Key: local.Key{Group: int32(s.Key[0]), Hash: s.Key[1], Check: s.Key[2]}}
		if s.Record != "" {
			target = local.NewTarget(string(space)+s.Record, limit)
		}
		parts[i] = Part{target, local.HoldPart{Ticket: s.Ticket + ":" + id, Cost: s.Cost, Stamp: local.Micros(stamp)}, s.Tenant}
	}
	return parts, nil
}

func storeLimit(l *local.Limit, at local.Micros) *storedLimit {
	if l == nil {
		return nil
	}
	s := &storedLimit{Kind: l.Kind, N: l.N, Per: l.Per, Burst: l.Burst, Until: l.Until, Anchor: l.Anchor, Epoch: l.Epoch, Whole: storeLimit(l.Whole, at)}
	if l.Zone != nil {
		s.Zone, s.Offset, s.At = remote.Text(l.Zone.String()), offsetAt(l.Zone, at), at
	}
	return s
}

func (s *storedLimit) load() *local.Limit {
	if s == nil {
		return nil
	}
	l := &local.Limit{Kind: s.Kind, N: s.N, Per: s.Per, Burst: s.Burst, Until: s.Until, Anchor: s.Anchor, Epoch: s.Epoch, Whole: s.Whole.load()}
	if l.Kind == local.Calendar {
		l.Zone = loadZone(s.Zone, s.Offset, s.At)
	}
	return l
}

func offsetAt(zone *time.Location, at local.Micros) int {
	_, offset := time.UnixMicro(int64(at)).In(zone).Zone()
	return offset
}

var zones sync.Map // those that the system knows, by name, since loading one reads a file

// loadZone returns the zone that had a name, and an offset at some time. One that the system does
// not know as that was made by [time.FixedZone].
func loadZone(name string, offset int, at local.Micros) *time.Location {
	found, known := zones.Load(name)
	if !known {
		if zone, err := time.LoadLocation(name); err == nil {
			found, _ = zones.LoadOrStore(name, zone)
		}
	}
	if zone, ok := found.(*time.Location); ok && offsetAt(zone, at) == offset {
		return zone
	}
	return time.FixedZone(name, offset)
}
