// Package redisproc runs a private redis-server for tests and benchmarks.
package redisproc

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"time"
)

const (
	startTimeout = 20 * time.Second
	portAttempts = 3
)

// Command says how to run a server, which never persists its data.
type Command struct {
	Binary string
	Dir    string   // its working directory
	Config string   // a configuration file, if it needs one
	Args   []string // added to its command line
}

// Server is a running server. On Linux it dies with this process.
type Server struct {
	Addr    string
	Process *os.Process
	exited  chan struct{} // closed once Process has been reaped
}

// Start runs a server on a free loopback port.
func (c Command) Start() (server *Server, err error) {
	// Another process may take the port between our probe and the server's bind.
	for range portAttempts {
		var addr string
		if addr, err = freeAddr(); err != nil {
			break
		}
		if server, err = c.StartAt(addr); err == nil {
			break
		}
	}
	return server, err
}

// StartAt runs a server at addr and waits for its log to say that it is ready.
// Probing the port instead could find somebody else's server.
func (c Command) StartAt(addr string) (*Server, error) {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	args := []string{"--bind", host, "--port", port, "--dir", c.Dir, "--save", "", "--appendonly", "no"}
	if c.Config != "" {
		args = append([]string{c.Config}, args...)
	}
	cmd := exec.Command(c.Binary, append(args, c.Args...)...)
	log, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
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
		return nil, fmt.Errorf("starting %s: %w", c.Binary, err)
	}
	return &Server{Addr: addr, Process: cmd.Process, exited: exited}, nil
}

// Kill ends the server at once, as a crash would, and waits until it is gone.
func (s *Server) Kill() {
	_ = s.Process.Kill() // fails only if the server has exited already
	<-s.exited
}

func awaitReady(log io.Reader) error {
	var seen strings.Builder
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if strings.Contains(lines.Text(), "Ready to accept connections") || strings.Contains(lines.Text(), "Sentinel ID is") {
			return nil
		}
		fmt.Fprintln(&seen, lines.Text())
	}
	return fmt.Errorf("it ended before it was ready:\n%s", &seen)
}

func freeAddr() (string, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return l.Addr().String(), l.Close()
}
