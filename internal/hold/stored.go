package hold

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// This file is what a hold's record stores for the nodes, as JSON without white space.

// Answer is the decision that an attempt got, for its repeats.
type Answer struct {
	Checks string `json:"checks"`        // a digest of what was asked for
	Rule   string `json:"rule,omitzero"` // as its [remote.Text]

	Reason     uint8         `json:"reason,omitzero"`
	Source     uint8         `json:"source"`
	Limit      int64         `json:"limit"`
	Remaining  int64         `json:"left"`
	RetryAfter time.Duration `json:"retry,omitzero"`
	ResetAfter time.Duration `json:"reset"`
}

func (a *Answer) encode() string {
	text, _ := json.Marshal(a) // it has only numbers and strings
	return string(text)
}

func decodeAnswer(text string) (*Answer, error) {
	a := new(Answer)
	if err := json.Unmarshal([]byte(text), a); err != nil {
		return nil, fmt.Errorf("the hold's answer cannot be read: %w", err)
	}
	return a, nil
}

// Part is a part of a hold, and its record.
type Part struct {
	local.Target
	local.HoldPart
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

// storedPart is all that a node needs to end a part, even if it does not have the rule.
type storedPart struct {
	Record string       `json:"record,omitzero"` // its name in Redis, without the space
	Key    [3]uint64    `json:"key,omitzero"`    // or its key in memory
	Limit  *storedLimit `json:"limit"`
	Ticket string       `json:"ticket"` // without the id
	Cost   int64        `json:"cost"`
	Stamp  local.Micros `json:"stamp"`
}

type storedLimit struct {
	Kind   local.Kind   `json:"kind"`
	N      int64        `json:"n"`
	Per    local.Micros `json:"per,omitzero"`
	Burst  int64        `json:"burst"`
	Until  local.Micros `json:"until,omitzero"`
	Zone   string       `json:"zone,omitzero"`
	Offset int          `json:"offset,omitzero"` // of the zone at the stamp, in seconds
	Anchor local.Micros `json:"anchor,omitzero"`
	Epoch  local.Micros `json:"epoch,omitzero"`
	Whole  *storedLimit `json:"whole,omitzero"`
}

func encodeParts(parts []Part, space remote.Space) string {
	stored := make([]storedPart, len(parts))
	for i, p := range parts {
		ticket, _, _ := strings.Cut(p.Ticket, ":")
		stored[i] = storedPart{
			Record: strings.TrimPrefix(p.Name, string(space)), Limit: storeLimit(p.Limit, p.Stamp), Ticket: ticket, Cost: p.Cost, Stamp: p.Stamp,
		}
		if p.Name == "" {
			stored[i].Key = [3]uint64{uint64(uint32(p.Key.Group)), p.Key.Hash, p.Key.Check}
		}
	}
	text, _ := json.Marshal(stored) // it has only numbers and strings
	return string(text)
}

func decodeParts(text, id string, space remote.Space) ([]Part, error) {
	var stored []storedPart
	if err := json.Unmarshal([]byte(text), &stored); err != nil {
		return nil, fmt.Errorf("the hold's parts cannot be read: %w", err)
	}
	parts := make([]Part, len(stored))
	for i, s := range stored {
		if s.Limit == nil {
			return nil, fmt.Errorf("the hold's part of %q has no limit", s.Record)
		}
		limit := s.Limit.load(s.Stamp)
		target := local.Target{Limit: limit, Key: local.Key{Group: int32(s.Key[0]), Hash: s.Key[1], Check: s.Key[2]}}
		if s.Record != "" {
			target = local.NewTarget(string(space)+s.Record, limit)
		}
		parts[i] = Part{target, local.HoldPart{Ticket: s.Ticket + ":" + id, Cost: s.Cost, Stamp: s.Stamp}}
	}
	return parts, nil
}

func storeLimit(l *local.Limit, at local.Micros) *storedLimit {
	if l == nil {
		return nil
	}
	s := &storedLimit{Kind: l.Kind, N: l.N, Per: l.Per, Burst: l.Burst, Until: l.Until, Anchor: l.Anchor, Epoch: l.Epoch, Whole: storeLimit(l.Whole, at)}
	if l.Zone != nil {
		s.Zone, s.Offset = remote.Text(l.Zone.String()), offsetAt(l.Zone, at)
	}
	return s
}

func (s *storedLimit) load(at local.Micros) *local.Limit {
	if s == nil {
		return nil
	}
	l := &local.Limit{Kind: s.Kind, N: s.N, Per: s.Per, Burst: s.Burst, Until: s.Until, Anchor: s.Anchor, Epoch: s.Epoch, Whole: s.Whole.load(at)}
	if l.Kind == local.Calendar {
		l.Zone = loadZone(s.Zone, s.Offset, at)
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
