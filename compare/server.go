package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/testing/redisproc"
)

// server is the run's own Redis, with a client that no contender uses.
type server struct {
	*redisproc.Server
	admin *redis.Client
	dir   string
}

func startServer(binary string, args ...string) (*server, error) {
	dir, err := os.MkdirTemp("", "allot-compare-")
	if err != nil {
		return nil, err
	}
	process, err := redisproc.Command{Binary: binary, Dir: dir, Args: args}.Start()
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return &server{Server: process, admin: redis.NewClient(&redis.Options{Addr: process.Addr}), dir: dir}, nil
}

func (s *server) stop() {
	_ = s.admin.Close()
	s.Kill()
	_ = os.RemoveAll(s.dir)
}

// info sums numeric fields of INFO.
func (s *server) info(ctx context.Context, section string, fields ...string) (sum float64, err error) {
	reply := s.admin.InfoMap(ctx, section)
	if reply.Err() != nil {
		return 0, reply.Err()
	}
	for _, field := range fields {
		value, err := strconv.ParseFloat(reply.Item(section, field), 64)
		if err != nil {
			return 0, fmt.Errorf("INFO %s: %w", field, err)
		}
		sum += value
	}
	return sum, nil
}
