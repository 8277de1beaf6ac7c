package redistest

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/testing/redisproc"
)

const (
	// binaryEnv names the server program to run in place of redis-server.
	binaryEnv = "ALLOT_REDIS_SERVER"
	// requireEnv, when set, turns a missing server from a skip into a failure.
	requireEnv = "ALLOT_REQUIRE_REDIS"
)

// Server is a real Redis process that belongs to one test. Its methods may be
// called from any goroutine, and fail that test if they cannot do their job.
type Server struct {
	// Addr is the loopback host:port that the server listens on.
	Addr string

	tb      testing.TB
	command redisproc.Command

	mu      sync.Mutex
	running *redisproc.Server // nil while the server is down
}

// Start runs a server without persistence on a free loopback port, adding args
// to its command line, and returns once it accepts connections. The server is
// killed when the test ends and, on Linux, when the test process dies.
//
// The program is $ALLOT_REDIS_SERVER, or else redis-server on PATH. With
// neither, Start skips the test, or fails it if $ALLOT_REQUIRE_REDIS is set.
func Start(tb testing.TB, args ...string) *Server {
	tb.Helper()
	return start(tb, redisproc.Command{Binary: findBinary(tb), Dir: tb.TempDir(), Args: args})
}

func start(tb testing.TB, command redisproc.Command) *Server {
	tb.Helper()
	running, err := command.StartAt(nextAddr())
	for try := 1; err != nil && try < portAttempts; try++ {
		running, err = command.StartAt(nextAddr())
	}
	if err != nil {
		tb.Fatalf("redistest: %v", err)
	}
	s := &Server{Addr: running.Addr, tb: tb, command: command, running: running}
	tb.Cleanup(s.Kill)
	return s
}

// StartDebuggable is Start for a server that takes the DEBUG command.
func StartDebuggable(tb testing.TB, args ...string) *Server {
	tb.Helper()
	if !isOld(findBinary(tb)) {
		args = append(args, "--enable-debug-command", "yes")
	}
	return Start(tb, args...)
}

// Old reports whether the server is Redis 6.
func (s *Server) Old() bool { return isOld(s.command.Binary) }

func isOld(binary string) bool {
	version, _ := exec.Command(binary, "--version").Output() // Start reports a program that cannot run
	return bytes.Contains(version, []byte(" v=6."))
}

// Do runs a command on a connection of its own, and returns the reply as text.
func (s *Server) Do(args ...any) string {
	s.tb.Helper()
	client := redis.NewClient(&redis.Options{Addr: s.Addr, ReadTimeout: patience})
	defer client.Close()
	reply, err := client.Do(context.Background(), args...).Result()
	if err != nil {
		s.tb.Errorf("redistest: %v on %s: %v", args, s.Addr, err)
	}
	return fmt.Sprint(reply)
}

// HostPort returns the two parts of Addr.
func (s *Server) HostPort() (host, port string) {
	host, port, _ = net.SplitHostPort(s.Addr) // a server is listening there
	return host, port
}

// Client returns a client with go-redis's default options, closed when tb ends.
func (s *Server) Client(tb testing.TB) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: s.Addr})
	tb.Cleanup(func() { _ = client.Close() }) // the test may have closed it already
	return client
}

// Freeze suspends the server: connections stay open and nothing is answered.
// Windows cannot do this, so there it skips the test.
func (s *Server) Freeze() { s.setFrozen(true) }

// Thaw resumes a frozen server, which then runs what was sent meanwhile.
func (s *Server) Thaw() { s.setFrozen(false) }

// Kill ends the server at once, as a crash would, and waits until it is gone.
// It does nothing to a server that is already down.
func (s *Server) Kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil {
		s.running.Kill()
		s.running = nil
	}
}

// Restart kills the server if it is running and starts an empty one at Addr.
func (s *Server) Restart() {
	s.Kill()
	s.mu.Lock()
	defer s.mu.Unlock()
	var err error
	if s.running, err = s.command.StartAt(s.Addr); err != nil {
		s.tb.Errorf("redistest: %v", err)
	}
}

func (s *Server) setFrozen(frozen bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running == nil {
		s.tb.Error("redistest: cannot freeze or thaw a server that is down")
		return
	}
	suspend(s.tb, s.running.Process, frozen)
}

func findBinary(tb testing.TB) string {
	tb.Helper()
	named := os.Getenv(binaryEnv)
	path, err := exec.LookPath(cmp.Or(named, "redis-server"))
	switch {
	case err == nil:
	case named != "" || os.Getenv(requireEnv) != "":
		tb.Fatalf("redistest: a real server is required: %v", err)
	default:
		tb.Skipf("no real server: install redis-server or set %s", binaryEnv)
	}
	return path
}
