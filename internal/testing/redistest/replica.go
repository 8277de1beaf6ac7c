package redistest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allot/allot/internal/testing/redisproc"
)

// StartReplica starts a replica of primary, and returns once it has the data.
func StartReplica(tb testing.TB, primary *Server) *Server {
	tb.Helper()
	primary.Do("config", "set", "repl-diskless-sync-delay", "0")
	host, port := primary.HostPort()
	replica := Start(tb, "--replicaof", host, port)
	replica.CatchUp(primary)
	return replica
}

// CatchUp waits until s has all that primary has written so far.
func (s *Server) CatchUp(primary *Server) {
	s.tb.Helper()
	written := primary.offset()
	Await(s.tb, "the replica to catch up", func() bool {
		return strings.Contains(s.Do("info", "replication"), "master_link_status:up") && s.offset() >= written
	})
}

func (s *Server) offset() (offset int64) {
	_, rest, _ := strings.Cut(s.Do("info", "replication"), "master_repl_offset:")
	if _, err := fmt.Sscan(rest, &offset); err != nil {
		s.tb.Errorf("redistest: reading the replication offset: %v", err)
	}
	return offset
}

// StartSentinel starts a Sentinel that watches primary under a name, and by itself
// promotes a replica after 2 s of silence. It returns once it knows of a replica.
func StartSentinel(tb testing.TB, name string, primary *Server) *Server {
	tb.Helper()
	dir := tb.TempDir()
	host, port := primary.HostPort()
	config := filepath.Join(dir, "sentinel.conf")
	text := fmt.Sprintf("sentinel monitor %[1]s %s %s 1\nsentinel down-after-milliseconds %[1]s 2000\n"+
		"sentinel failover-timeout %[1]s 5000\n", name, host, port)
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		tb.Fatal(err)
	}
	s := start(tb, redisproc.Command{Binary: findBinary(tb), Dir: dir, Config: config, Args: []string{"--sentinel"}})
	Await(tb, "the Sentinel to find a replica", func() bool {
		return strings.Contains(s.Do("sentinel", "slaves", name), "master-link-status:ok")
	})
	return s
}
