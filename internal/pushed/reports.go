package pushed

import (
	"cmp"
	"context"
	_ "embed" // for the scripts
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/redact"
)

const (
	// ReportEvery is how often a node repeats its report.
	ReportEvery = time.Second
	// reportLife is how long a node counts as following after its last report, and how long
	// a file stays in Redis.
	reportLife = 5 * time.Second

	sinceField = "!since" // see report.lua

	maxNameBytes    = 200
	maxRefusalBytes = 500
)

var (
	//go:embed report.lua
	reportSource string
	reportScript = redis.NewScript(reportSource)
	//go:embed reports.lua
	reportsSource string
	reportsScript = redis.NewScript(reportsSource)
	//go:embed file.lua
	fileSource string
	fileScript = redis.NewScript(fileSource)
)

// Source is where a node's rules came from.
type Source string

// The sources.
const (
	FromFile  Source = "file"
	FromRedis Source = "redis"
	FromCode  Source = "code"
)

// Report is what a node says of its rules.
type Report struct {
	Host string `json:"host"`
	PID  int    `json:"pid"`
	// Version and Source are of the rules that it has in force.
	Version string `json:"version"`
	Source  Source `json:"source"`
	// Own is the version that it has in force when none is pushed.
	Own string `json:"own_version,omitempty"`
	// Seen is the At of the latest change that it knows.
	Seen int64 `json:"seen,omitempty"`
	// Refusal is why it could not follow that change.
	Refusal string `json:"refusal,omitempty"`
}

func (s *Store) reportsKey() string            { return s.key + ":nodes" }
func (s *Store) fileKey(version string) string { return s.key + ":file:" + version }

// Report stores the report of a node. If a command is waiting for the node's own rules file,
// whose text is file, it sends that too.
func (s *Store) Report(ctx context.Context, node string, r Report, file string) error {
	r.Refusal = shorten(r.Refusal, maxRefusalBytes)
	report, _ := json.Marshal(r) // it has only strings and integers
	life := reportLife.Milliseconds()
	wanted, err := reportScript.Run(ctx, s.client, []string{s.reportsKey()}, node, report, life, r.Own).Bool()
	if err == nil && wanted && file != "" {
		err = fileScript.Run(ctx, s.client, []string{s.fileKey(r.Own)}, file, life).Err()
	}
	if err != nil {
		return fmt.Errorf("reporting the rules in force to Redis: %w", redact.Error(err))
	}
	return nil
}

// Leave removes the report of a node.
func (s *Store) Leave(ctx context.Context, node string) error {
	return redact.Error(s.client.HDel(ctx, s.reportsKey(), node).Err())
}

// Reports returns those of the live nodes that follow the store, by host and process.
func (s *Store) Reports(ctx context.Context) ([]Report, error) {
	texts, err := reportsScript.Run(ctx, s.client, []string{s.reportsKey()}).StringSlice()
	if err != nil {
		return nil, fmt.Errorf("reading the nodes' reports: %w", redact.Error(err))
	}
	var reports []Report
	for _, text := range texts {
		var r Report
		if json.Unmarshal([]byte(text), &r) == nil {
			reports = append(reports, r)
		}
	}
	slices.SortFunc(reports, func(a, b Report) int { return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.PID, b.PID)) })
	return reports, nil
}

// ReportingFor returns for how long nodes have been reporting without a break. It starts from
// zero when Redis loses its data.
func (s *Store) ReportingFor(ctx context.Context) (time.Duration, error) {
	since, err := s.client.HGet(ctx, s.reportsKey(), sinceField).Int64()
	switch {
	case errors.Is(err, redis.Nil):
		return 0, nil
	case err != nil:
		return 0, fmt.Errorf("reading the nodes' reports: %w", redact.Error(err))
	}
	return max(s.now(ctx).Sub(time.UnixMilli(since)), 0), nil
}

// File asks the nodes for their own rules file of a version, and waits until one sends it.
func (s *Store) File(ctx context.Context, version string) (string, error) {
	for {
		text, err := s.client.HGet(ctx, s.fileKey(version), textField).Result()
		if !errors.Is(err, redis.Nil) {
			return text, redact.Error(err)
		}
		if err := reportsScript.Run(ctx, s.client, []string{s.reportsKey()}, version).Err(); err != nil {
			return "", redact.Error(err)
		}
		select {
		case <-time.After(ReportEvery / 10):
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}

// shorten returns valid UTF-8 of at most size bytes, which JSON keeps as it is.
func shorten(text string, size int) string {
	return strings.ToValidUTF8(text[:min(len(text), size)], "")
}
