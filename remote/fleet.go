package remote

import (
	"context"
	"fmt"

	"github.com/allot/allot/local"
)

const (
	// NodeLife is how long a node counts as one of the fleet after a heartbeat.
	NodeLife = 3500 * local.Millisecond

	// fleetMemory is how long a silent node stays in the fleet record, so that it can tell
	// on its return whether the server has lost data.
	fleetMemory = 3600 * local.Second
)

// Beat is a server's answer to a heartbeat.
type Beat struct {
	Now       local.Micros
	Nodes     int64
	Restoring local.Micros // if the server has lost data, for how much longer quotas must wait
}

// Beat tells a server that node is alive. last is Now from its previous beat there.
func (s *Store) Beat(ctx context.Context, server Server, node string, last local.Micros) (Beat, error) {
	v, err := s.runBeat(ctx, server, node, int64(last))
	if err != nil {
		return Beat{}, err
	}
	if len(v) != 3 {
		return Beat{}, fmt.Errorf("the heartbeat script replied with %d numbers", len(v))
	}
	return Beat{Now: local.Micros(v[0]), Nodes: v[1], Restoring: local.Micros(v[2])}, nil
}

// Leave takes node out of a server's fleet record.
func (s *Store) Leave(ctx context.Context, server Server, node string) error {
	_, err := s.runBeat(ctx, server, node, "leave")
	return err
}

func (s *Store) runBeat(ctx context.Context, server Server, args ...any) ([]int64, error) {
	if p := s.proof.Load(); p != nil && p.err != nil {
		return nil, p.err
	}
	return s.run(ctx, beatScript, []string{s.space.own("fleet", server.Tag)}, args...).Int64Slice()
}
