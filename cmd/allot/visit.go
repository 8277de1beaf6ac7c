package main

import (
	"log/slog"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/remote"
)

// visit is a command's way to a fleet's keys. Its limiter does not count as one of the nodes.
type visit struct {
	prefix string
	client redis.UniversalClient
	store  *remote.Store
	lim    *allot.Limiter
}

// visit returns a visit, which the caller must close.
func (f *fleetFlags) visit() (*visit, error) {
	client, err := f.client()
	if err != nil {
		return nil, err
	}
	lim, err := allot.New(client, allot.Transient(), allot.WithPrefix(f.prefix),
		allot.WithTimeout(redisPatience), allot.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		_ = client.Close()
		return nil, err
	}
	return &visit{f.prefix, client, remote.NewStore(client, remote.NewSpace(f.prefix)), lim}, nil
}

func (v *visit) close() {
	_ = v.lim.Close()
	_ = v.client.Close()
}
