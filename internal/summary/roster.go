package summary

import (
	"encoding/binary"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// Roster tells which rules a node has, busy or not. A published limit cannot: it outlasts its nodes.
// It is a short hash of each name, or nil if the node does not say.
type Roster []byte

const (
	rosterHashBytes = 4
	maxRosterRules  = 256 // it goes out with every summary
)

func newRoster(rules []RuleTotals) Roster {
	if len(rules) > maxRosterRules {
		return nil
	}
	roster := Roster{}
	for _, r := range rules {
		roster = append(roster, rosterHash(r.Name)...)
	}
	return roster
}

func rosterHash(rule string) []byte {
	return binary.BigEndian.AppendUint32(nil, uint32(xxhash.Sum64String(rule)))
}

// Lacks reports whether the node is known not to have a rule.
func (r Roster) Lacks(rule string) bool {
	wanted := rosterHash(rule)
	for hash := range slices.Chunk(r, rosterHashBytes) {
		if slices.Equal(hash, wanted) {
			return false
		}
	}
	return r != nil
}
