package redistest

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// binaryEnv names the server program to run in place of redis-server.
	binaryEnv = "ALLOT_REDIS_SERVER"
	// requireEnv, when set, turns a missing server from a skip into a failure.
	requireEnv = "ALLOT_REQUIRE_REDIS"

	startTimeout = 20 * time.Second
	portAttempts = 3
)

// Server is a real Redis process that belongs to one test. Its methods may be
// called from any goroutine, and fail that test if they cannot do their job.
type Server struct {
	// Addr is the loopback host:port that the server listens on.
	Addr string

	tb     testing.TB
	binary string
	dir    string
	args   []string

	mu      sync.Mutex
	process *os.Process   // nil while the server is down
	exited  chan struct{} // closed once process has been reaped
}

// Start runs a server without persistence on a free loopback port, adding args
// to its command line, and returns once it accepts connections. The server is
// killed when the test ends and, on Linux, when the test process dies.
//
// The program is $ALLOT_REDIS_SERVER, or else redis-server on PATH. With
// neither, Start skips the test, or fails it if $ALLOT_REQUIRE_REDIS is set.
func Start(tb testing.TB, args ...string) *Server {
	tb.Helper()
	s := &Server{tb: tb, binary: findBinary(tb), dir: tb.TempDir(), args: args}
	tb.Cleanup(s.Kill)

	// Another process may take the port between our probe and the server's bind.
	var err error
	for range portAttempts {
		if s.Addr, err = freeAddr(); err != nil {
			break
		}
		if err = s.launch(); err == nil {
			return s
		}
	}
	tb.Fatalf("redistest: %v", err)
	return nil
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
	if s.process == nil {
		return
	}
	_ = s.process.Kill() // fails only if the server has exited by itself
	<-s.exited
	s.process = nil
}

// Restart kills the server if it is running and starts an empty one at Addr.
func (s *Server) Restart() {
	s.Kill()
	if err := s.launch(); err != nil {
		s.tb.Errorf("redistest: %v", err)
	}
}

func (s *Server) setFrozen(frozen bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process == nil {
		s.tb.Error("redistest: cannot freeze or thaw a server that is down")
		return
	}
	suspend(s.tb, s.process, frozen)
}

// launch starts the process and waits for its log to say that it is ready.
// Probing the port instead could find another test's server.
func (s *Server) launch() error {
	s.mu.Lock()
	defer s.mu.Unlock()

	host, port, err := net.SplitHostPort(s.Addr)
	if err != nil {
		return err
	}
	args := []string{"--bind", host, "--port", port, "--dir", s.dir, "--save", "", "--appendonly", "no"}
	cmd := exec.Command(s.binary, append(args, s.args...)...)
	log, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout

	ready, exited := make(chan error, 1), make(chan struct{})
	go func() {
		defer close(exited)
		tieToParent(cmd)
		if err := cmd.Start(); err != nil {
			ready <- err
			return
		}
		watchdog := time.AfterFunc(startTimeout, func() { _ = cmd.Process.Kill() })
		err := awaitReady(log)
		watchdog.Stop()
		ready <- err
		_, _ = io.Copy(io.Discard, log) // a full pipe would block the server
		_ = cmd.Wait()                  // being killed is its normal end
	}()
	if err := <-ready; err != nil {
		<-exited
		return fmt.Errorf("starting %s: %w", s.binary, err)
	}
	s.process, s.exited = cmd.Process, exited
	return nil
}

func awaitReady(log io.Reader) error {
	var seen strings.Builder
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if strings.Contains(lines.Text(), "Ready to accept connections") {
			return nil
		}
		fmt.Fprintln(&seen, lines.Text())
	}
	return fmt.Errorf("it ended before it was ready:\n%s", &seen)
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

func freeAddr() (string, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return l.Addr().String(), l.Close()
}
