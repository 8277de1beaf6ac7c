package remote

import (
	"context"
	"errors"

	"github.com/allot/allot/local"
)

const (
	// NodeLife is how long a node counts as one of the fleet after a heartbeat.
	NodeLife = 3500 * local.Millisecond

	// MaxDeaths is the most deaths that a heartbeat reports, and so that a request carries. The
	// slots of a node that later deaths have pushed off the list stay taken until they expire.
	MaxDeaths = 64

	// fleetMemory is how long a silent node stays in the fleet record, so that it can tell
	// on its return whether the server has lost data.
	fleetMemory = 3600 * local.Second
)

var errBadBeat = errors.New("the heartbeat script's reply is not in the expected form")

// Role is what a heartbeat makes of its node in the fleet record.
type Role uint8

// The roles.
const (
	// Member is one of the fleet.
	Member Role = iota
	// SlotHolder is a member that may have long slots. The others are told if it falls silent.
	SlotHolder
	// Outsider is not one of the fleet, or no longer. One that was a SlotHolder is still reported.
	Outsider
)

// Pulse is what a node says in a heartbeat.
type Pulse struct {
	Node      string
	Last      local.Micros // Now from its previous heartbeat there, or zero
	Role      Role
	Restoring bool // whether it has more lost data to put back
}

// Beat is a server's answer to a heartbeat.
type Beat struct {
	Now     local.Micros
	Nodes   int64
	Missing bool          // whether the node's previous heartbeat has been lost
	Deaths  []local.Death // the latest first

	// For how much longer quotas must wait: because data was lost, because some node is still
	// putting it back, and if the node has cause to doubt a fleet record that is new.
	Restoring, Prolonged, Young local.Micros
}

// Beat tells a server that a node is alive, or with the role Outsider that it has left.
func (s *Store) Beat(ctx context.Context, server Server, p Pulse) (Beat, error) {
	if proof := s.proof.Load(); proof != nil && proof.err != nil {
		return Beat{}, proof.err
	}
	var channel string
	if server.Tag == rootTag {
		channel = s.channel()
	}
	keys := []string{s.space.own("fleet", server.Tag)}
	values, err := s.run(ctx, beatScript, keys, p.Node, int64(p.Last), int64(p.Role), bit(p.Restoring), channel, bit(server.Lasting)).Slice()
	if err != nil {
		return Beat{}, err
	}
	return decodeBeat(values)
}

func decodeBeat(values []any) (Beat, error) {
	var head [6]int64
	if len(values) < len(head) || len(values)%2 != 0 {
		return Beat{}, errBadBeat
	}
	for i := range head {
		number, ok := values[i].(int64)
		if !ok {
			return Beat{}, errBadBeat
		}
		head[i] = number
	}
	beat := Beat{
		Now: local.Micros(head[0]), Nodes: head[1], Missing: head[2] == 1,
		Restoring: local.Micros(head[3]), Prolonged: local.Micros(head[4]), Young: local.Micros(head[5]),
	}
	for i := len(head); i < len(values); i += 2 {
		node, hasNode := values[i].(string)
		at, hasTime := values[i+1].(int64)
		if !hasNode || !hasTime {
			return Beat{}, errBadBeat
		}
		beat.Deaths = append(beat.Deaths, local.Death{Node: node, At: local.Micros(at)})
	}
	return beat, nil
}
