package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/expect"
)

const (
	asInstance = "FLASHSALE_TEST_INSTANCE"
	ttl        = 3 * time.Second
)

func TestMain(m *testing.M) {
	if os.Getenv(asInstance) != "" {
		go main()
		_, _ = io.Copy(io.Discard, os.Stdin) // until the test has gone, however it ends
		return
	}
	m.Run()
}

type instance struct {
	addr, journal string
	kill          func()
}

func startInstance(t *testing.T, redis, journal string, stock int) *instance {
	t.Helper()
	cmd := exec.Command(os.Args[0], "serve", "-redis", redis, "-listen", "127.0.0.1:0", "-journal", journal, "-stock", fmt.Sprint(stock), "-ttl", ttl.String())
	cmd.Env, cmd.Stderr = append(os.Environ(), asInstance+"=1", "GORACE=halt_on_error=1"), t.Output()
	_, err := cmd.StdinPipe()
	expect.NoError(t, err)
	out, err := cmd.StdoutPipe()
	expect.NoError(t, err)
	expect.NoError(t, cmd.Start())
	in := &instance{journal: journal, kill: sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})}
	t.Cleanup(in.kill)
	_, err = fmt.Fscanln(out, &in.addr)
	expect.NoError(t, err)
	return in
}

var client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}

// step is a request about an order.
type step struct{ method, path string }

var (
	place  = step{http.MethodPut, ""}
	pay    = step{http.MethodPost, "/payment?card=good"}
	bounce = step{http.MethodPost, "/payment?card=bad"}
	cancel = step{http.MethodDelete, ""}
)

// send returns the status of the answer, or zero if there is none.
func (in *instance) send(ctx context.Context, o order, s step) int {
	request, err := http.NewRequestWithContext(ctx, s.method, "http://"+in.addr+"/orders/"+o.Name+s.path, nil)
	if err != nil {
		return 0
	}
	request.Header.Set("X-User", o.User)
	request.Header.Set("X-Forwarded-For", fmt.Sprintf("198.18.%d.%d", rand.IntN(256), rand.IntN(256)))
	response, err := client.Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body) // so that the connection can be used again
	return response.StatusCode
}

// insist repeats a request, at any of the instances, until it has a final answer or ctx ends.
func insist(ctx context.Context, instances []*instance, o order, s step) int {
	for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		status := instances[rand.IntN(len(instances))].send(ctx, o, s)
		if status != 0 && status != tryAgain.status && status != http.StatusTooManyRequests {
			return status
		}
	}
	return 0
}
