package remote

import (
	"context"
	"errors"
	"strconv"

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

// Beat is a server's answer to a heartbeat.
type Beat struct {
	Now       local.Micros
	Nodes     int64
	Restoring local.Micros  // if the server has lost data, for how much longer quotas must wait
	Deaths    []local.Death // the latest first
}

// Beat tells a server that node is alive. last is Now from its previous beat there.
func (s *Store) Beat(ctx context.Context, server Server, node string, last local.Micros, role Role) (Beat, error) {
	if p := s.proof.Load(); p != nil && p.err != nil {
		return Beat{}, p.err
	}
	lasting := strconv.FormatBool(server.Lasting)
	values, err := s.run(ctx, beatScript, []string{s.space.own("fleet", server.Tag)}, node, int64(last), int64(role), lasting).Slice()
	if err != nil {
		return Beat{}, err
	}
	return decodeBeat(values)
}

// Leave takes node out of a server's fleet record.
func (s *Store) Leave(ctx context.Context, server Server, node string) error {
	_, err := s.Beat(ctx, server, node, 0, Outsider)
	return err
}

func decodeBeat(values []any) (Beat, error) {
	if len(values) < 3 || len(values)%2 == 0 {
		return Beat{}, errBadBeat
	}
	now, hasNow := values[0].(int64)
	nodes, hasNodes := values[1].(int64)
	restoring, hasRestoring := values[2].(int64)
	if !hasNow || !hasNodes || !hasRestoring {
		return Beat{}, errBadBeat
	}
	beat := Beat{Now: local.Micros(now), Nodes: nodes, Restoring: local.Micros(restoring)}
	for i := 3; i < len(values); i += 2 {
		node, hasNode := values[i].(string)
		at, hasTime := values[i+1].(int64)
		if !hasNode || !hasTime {
			return Beat{}, errBadBeat
		}
		beat.Deaths = append(beat.Deaths, local.Death{Node: node, At: local.Micros(at)})
	}
	return beat, nil
}
