package main

import (
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

// buyFrom has a buyer try until the shop gives a final answer, and returns its status.
func buyFrom(t *testing.T, in *instance, b buyer) (status int) {
	t.Helper()
	redistest.Await(t, "a final answer", func() bool {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+in.addr+"/buy?card="+b.card, nil)
		expect.NoError(t, err)
		request.Header.Set("X-User", b.user)
		response, err := http.DefaultClient.Do(request)
		expect.NoError(t, err)
		response.Body.Close()
		status = response.StatusCode
		return status != http.StatusServiceUnavailable && status != http.StatusTooManyRequests
	})
	return status
}

func TestTheJournalsRestoreASaleWhenEverythingRestartsEmpty(t *testing.T) {
	const stock = 6
	redis, dir := redistest.Start(t), t.TempDir()
	start := func(name string) *instance {
		return startInstance(t, redis.Addr, filepath.Join(dir, name+".log"), stock)
	}
	a, b := start("a"), start("b")
	expect.Equal(t, "ann's first", buyFrom(t, a, buyer{"ann", "good"}), http.StatusCreated)
	expect.Equal(t, "ann's second", buyFrom(t, b, buyer{"ann", "good"}), http.StatusCreated)
	expect.Equal(t, "a bad card", buyFrom(t, b, buyer{"bob", "bad"}), http.StatusPaymentRequired)
	expect.Equal(t, "bob's first", buyFrom(t, a, buyer{"bob", "good"}), http.StatusCreated)

	restartAll := func(name string, running ...*instance) *instance {
		for _, in := range running {
			in.kill()
		}
		redis.Restart()
		return start(name)
	}
	c := restartAll("c", a, b)
	expect.Equal(t, "ann's third", buyFrom(t, c, buyer{"ann", "good"}), http.StatusConflict)
	for i := range stock - 3 {
		expect.Equal(t, "the rest", buyFrom(t, c, buyer{fmt.Sprint("user", i), "good"}), http.StatusCreated)
	}
	expect.Equal(t, "one more", buyFrom(t, c, buyer{"cat", "good"}), http.StatusGone)
	expect.Equal(t, "one more after another restart", buyFrom(t, restartAll("d", c), buyer{"cat", "good"}), http.StatusGone)
}
