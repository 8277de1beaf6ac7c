package main

import (
	"context"
	"fmt"
	"time"
)

// session is how samples are taken.
type session struct {
	redis      *server
	deployment deployment // that server alone, or during some rows a cluster
	binary     string
	redisArgs  []string
	rounds     int
	sampleTime time.Duration // of the plain rows; others take a multiple of it
	keys       int           // in the rows about memory and scale
}

// row is one question, and those who are compared on it.
type row struct {
	name, about string
	entries     []entry // the first is the subject, with which the others are compared
	columns     []column
	targets     []target
	cluster     bool
	maxRounds   int // for a row whose samples are long; zero if there is no bound
}

// entry is a contender under a workload.
type entry struct {
	name   string
	sample func(context.Context, session) (figures, error)
}

// workload is a way to take one sample of a contender.
type workload interface {
	sample(context.Context, session, contender) (figures, error)
}

func enter(w workload, contenders ...contender) (entries []entry) {
	for _, c := range contenders {
		entries = append(entries, enterAs(c.name, w, c))
	}
	return entries
}

func enterAs(name string, w workload, c contender) entry {
	return entry{name, func(ctx context.Context, s session) (figures, error) { return w.sample(ctx, s, c) }}
}

// figures is one sample.
type figures map[column]float64

// result is an entry's samples, one for each round.
type result struct {
	name    string
	samples []figures
}

// values returns a figure for each round, or none if the entry has no such figure.
func (r result) values(c column) (values []float64) {
	for _, sample := range r.samples {
		if v, ok := sample[c]; ok {
			values = append(values, v)
		}
	}
	return values
}

// measure runs the rounds of a row, each begun by another entry.
func (s session) measure(ctx context.Context, r row) ([]result, error) {
	rounds := s.rounds
	if r.cluster {
		var err error
		if s.deployment, err = startCluster(ctx, s.binary, s.redisArgs...); err != nil {
			return nil, err
		}
		defer s.deployment.stop()
	}
	if r.maxRounds > 0 {
		rounds = min(rounds, r.maxRounds)
	}
	results := make([]result, len(r.entries))
	for round := range rounds {
		for turn := range r.entries {
			i := (round + turn) % len(r.entries)
			e := r.entries[i]
			got, err := e.sample(ctx, s)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", e.name, err)
			}
			results[i] = result{e.name, append(results[i].samples, got)}
		}
	}
	return results, nil
}
