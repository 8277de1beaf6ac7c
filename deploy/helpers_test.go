// Package deploy tests the files beside it with the programs that they are for.
package deploy

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

var buildDir string

func TestMain(m *testing.M) {
	var err error
	if buildDir, err = os.MkdirTemp("", "allot-deploy-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(buildDir)
	m.Run()
}

var build = sync.OnceValues(func() (string, error) {
	binary := filepath.Join(buildDir, "allot")
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "../cmd/allot").CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	return binary, nil
})

// program finds a program on PATH. Without it, the test is skipped, or fails if
// $ALLOT_REQUIRE_DEPLOY is set.
func program(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil && os.Getenv("ALLOT_REQUIRE_DEPLOY") == "" {
		t.Skipf("%s is not on PATH", name)
	}
	expect.NoError(t, err)
	return path
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	expect.NoError(t, err)
	return string(text)
}

func write(t *testing.T, dir, name, text string) {
	t.Helper()
	expect.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
}

// process is a program that runs until its test ends.
type process struct {
	*exec.Cmd
	addr, logPath string
}

func launch(t *testing.T, dir, binary string, args ...string) *process {
	t.Helper()
	cmd := exec.Command(binary, args...)
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir}
	return start(t, cmd)
}

func start(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{Cmd: cmd, logPath: filepath.Join(t.TempDir(), "log")}
	log, err := os.Create(p.logPath)
	expect.NoError(t, err)
	defer log.Close()
	p.Stdout, p.Stderr = log, log
	expect.NoError(t, p.Start())
	t.Cleanup(func() {
		_ = p.Process.Kill() // it may have ended
		_ = p.Wait()
		if t.Failed() {
			t.Logf("%s:\n%s", filepath.Base(p.Path), read(t, p.logPath))
		}
	})
	return p
}

func (p *process) terminate(t *testing.T) {
	t.Helper()
	expect.NoError(t, p.Process.Signal(syscall.SIGTERM))
	expect.NoError(t, p.Wait())
}

var serving = regexp.MustCompile(`serving" address=(\S+)\n`)

func startGateway(t *testing.T, redis, rules string) *process {
	t.Helper()
	binary, err := build()
	expect.NoError(t, err)
	dir := t.TempDir()
	write(t, dir, "rules.yaml", rules)
	p := launch(t, dir, binary, "serve", "--redis", redis, "--rules", "rules.yaml", "--listen", "127.0.0.1:0",
		"--trusted-proxies", "127.0.0.1", "--timeout", "1s", "--drain", "0")
	p.awaitServing(t)
	return p
}

// awaitServing waits for a gateway to log its address.
func (p *process) awaitServing(t *testing.T) {
	t.Helper()
	redistest.Await(t, "the gateway", func() bool { return serving.MatchString(read(t, p.logPath)) })
	p.addr = serving.FindStringSubmatch(read(t, p.logPath))[1]
}

// freeAddrs returns four different addresses that were free a moment ago.
func freeAddrs(t *testing.T) (addrs [4]string) {
	t.Helper()
	for i := range addrs {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		expect.NoError(t, err)
		defer l.Close()
		addrs[i] = l.Addr().String()
	}
	return addrs
}

type response struct {
	status int
	header http.Header
	body   string
}

// send makes a request, such as "GET /", from a loopback address. The headers are pairs
// of name and value. The status is zero if nothing answers.
func send(t *testing.T, from, addr, line string, headers ...string) response {
	t.Helper()
	method, target, _ := strings.Cut(line, " ")
	var body io.Reader
	if method == http.MethodPost {
		body = strings.NewReader("the body")
	}
	req, err := http.NewRequestWithContext(t.Context(), method, "http://"+addr+target, body)
	expect.NoError(t, err)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Add(headers[i], headers[i+1])
	}
	req.Host = req.Header.Get("Host")
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}
	client := http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}}
	resp, err := client.Do(req)
	if err != nil {
		return response{body: err.Error()}
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	expect.NoError(t, err)
	return response{resp.StatusCode, resp.Header, string(text)}
}

func (p *process) metrics(t *testing.T) string {
	t.Helper()
	return send(t, "127.0.0.1", p.addr, "GET /metrics").body
}
