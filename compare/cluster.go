package main

import (
	"context"
	"errors"
	"net"
	"strings"
	"time"
)

const (
	primaries = 3
	slots     = 16384
)

// deployment is the Redis that a sample runs on: one server, or the primaries of a cluster.
type deployment []*server

// startCluster returns a cluster once it serves.
func startCluster(ctx context.Context, binary string, args ...string) (d deployment, err error) {
	for i := 0; i < primaries && err == nil; i++ {
		var s *server
		s, err = startServer(binary, append([]string{"--cluster-enabled", "yes"}, args...)...)
		if err != nil {
			break
		}
		d = append(d, s)
		host, port, _ := net.SplitHostPort(d[0].Addr) // it was joined from these
		err = errors.Join(
			s.admin.ClusterAddSlotsRange(ctx, i*slots/primaries, (i+1)*slots/primaries-1).Err(),
			s.admin.ClusterMeet(ctx, host, port).Err(),
		)
	}
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	for _, s := range d {
		for err == nil && !strings.Contains(s.admin.ClusterInfo(ctx).Val(), "cluster_state:ok") {
			err = sleep(ctx, 20*time.Millisecond)
		}
	}
	if err != nil {
		d.stop()
		return nil, err
	}
	return d, nil
}

func (d deployment) stop() {
	for _, s := range d {
		s.stop()
	}
}

func (d deployment) addrs() (addrs []string) {
	for _, s := range d {
		addrs = append(addrs, s.Addr)
	}
	return addrs
}

func (d deployment) flush(ctx context.Context) (err error) {
	for _, s := range d {
		err = errors.Join(err, s.admin.FlushAll(ctx).Err())
	}
	return err
}

func (d deployment) cpuSeconds(ctx context.Context) (sum float64, err error) {
	for _, s := range d {
		seconds, failure := s.info(ctx, "CPU", "used_cpu_sys", "used_cpu_user")
		sum, err = sum+seconds, errors.Join(err, failure)
	}
	return sum, err
}
