package main

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/expect"
)

// asCommand, in the environment, has the test binary run as the command.
const asCommand = "ALLOT_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	os.Exit(m.Run())
}

// command has rules, its ports on loopback, and a Redis that is not there.
func command(t *testing.T, variables string, args ...string) *exec.Cmd {
	root := t.TempDir()
	expect.NoError(t, os.Mkdir(filepath.Join(root, "config"), 0o755))
	expect.NoError(t, os.WriteFile(filepath.Join(root, "config", "shop.yaml"), []byte("domain: shop"), 0o600))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, os.Args[0], args...)
	cmd.Env = append(strings.Fields(`HOST=127.0.0.1 GRPC_HOST=127.0.0.1 DEBUG_HOST=127.0.0.1 PORT=0 GRPC_PORT=0 DEBUG_PORT=0
		USE_STATSD=false GORACE=atexit_sleep_ms=0 `+variables), asCommand+"=1", "RUNTIME_ROOT="+root, "REDIS_URL="+filepath.Join(root, "redis.sock"))
	return cmd
}

func TestExits(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		variables, args string
		code            int
		text            string
	}{
		{"", "--help", 0, "ALLOT_TIMEOUT"},
		{"", "--version", 0, "allot-envoy version "},
		{"", "serve", exitUsage, "see allot-envoy --help"},
		{"BACKEND_TYPE=memcache", "", exitError, `allot-envoy: BACKEND_TYPE="memcache" is not supported`},
		{"LOG_LEVEL=panic REDIS_TLS=true REDIS_TLS_CACERT=missing.crt", "", exitError, "REDIS_TLS_*: open missing.crt"},
	} {
		cmd := command(t, c.variables, strings.Fields(c.args)...)
		output, _ := cmd.CombinedOutput()
		if code := cmd.ProcessState.ExitCode(); code != c.code || !bytes.Contains(output, []byte(c.text)) {
			t.Errorf("%s %s: got %d and %q, want %d and %q", c.variables, c.args, code, output, c.code, c.text)
		}
	}
}

func TestItServesUntilSIGTERM(t *testing.T) {
	t.Parallel()
	cmd := command(t, "LOG_LEVEL=debug REDIS_AUTH=secret")
	stderr, err := cmd.StderrPipe()
	expect.NoError(t, err)
	expect.NoError(t, cmd.Start())
	var log strings.Builder
	var listening []string
	for lines := bufio.NewScanner(io.TeeReader(stderr, &log)); listening == nil && lines.Scan(); {
		listening = regexp.MustCompile(` http=(\S+)`).FindStringSubmatch(lines.Text())
	}
	if listening == nil {
		t.Fatalf("it did not listen:\n%s", &log)
	}
	response, err := http.Get("http://" + listening[1] + "/healthcheck")
	expect.NoError(t, err)
	expect.NoError(t, response.Body.Close())
	expect.Equal(t, "health", response.StatusCode, http.StatusOK)

	expect.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	_, err = io.Copy(&log, stderr)
	expect.NoError(t, err)
	expect.NoError(t, cmd.Wait())
	for line := range strings.Lines(log.String()) {
		if !strings.HasPrefix(line, "time=") || strings.Contains(line, "secret") {
			t.Errorf("a library's own line, or a password: %s", line)
		}
	}
}
