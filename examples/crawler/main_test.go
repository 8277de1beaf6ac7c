package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/testbed"
)

const gap = time.Second / perSecond

func TestStory(t *testing.T) {
	testbed.Run(t, testbed.Real, func(t *testing.T, b *testbed.Bed) { // its sites need real time
		lim := b.Node().Limiter
		var out strings.Builder
		start := time.Now()
		if err := story(t.Context(), lim, &out); err != nil {
			t.Fatal(err)
		}
		if took := time.Since(start); took < 3*gap {
			t.Errorf("4 pages of a site took only %v", took)
		}
		if got := out.String(); strings.Count(got, "news serves") != 4 || strings.Count(got, "shop serves") != 4 {
			t.Errorf("want 4 pages of each site, got\n%s", got)
		}
	})
}

// web is a transport that answers for every host, and notes when it was asked.
type web struct {
	mu     sync.Mutex
	visits map[string][]time.Time
}

func (w *web) RoundTrip(req *http.Request) (*http.Response, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.visits[req.URL.Host] = append(w.visits[req.URL.Host], time.Now())
	return httptest.NewRecorder().Result(), nil
}

func (w *web) client(t *testing.T, node *testbed.Node) *http.Client {
	t.Helper()
	client, err := newClient(node.Limiter, w)
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func TestFleetKeepsAnEvenPaceForEachHost(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		w := &web{visits: map[string][]time.Time{}}
		hosts := []string{"news.test", "shop.test"}
		var urls []string
		for page := range 20 {
			urls = append(urls, fmt.Sprintf("http://%s/%d", hosts[page%2], page))
		}
		nodes := b.Fleet(3)
		start := time.Now()
		var crawlers sync.WaitGroup
		for _, node := range nodes {
			client := w.client(t, node)
			crawlers.Go(func() {
				if err := crawl(t.Context(), client, urls); err != nil {
					t.Error(err)
				}
			})
		}
		crawlers.Wait()

		pages := 10 * len(nodes)
		for _, host := range hosts {
			visits := w.visits[host]
			if len(visits) != pages {
				t.Errorf("%s had %d visits, want %d", host, len(visits), pages)
			}
			for i := 1; i < len(visits); i++ {
				if apart := visits[i].Sub(visits[i-1]); apart < gap {
					t.Errorf("%s had visits %v apart", host, apart)
				}
			}
		}
		if took, most := time.Since(start), time.Duration(pages)*gap; took > most {
			t.Errorf("took %v, want at most %v: one host must not slow another", took, most)
		}
	})
}

func TestHopelessRequestFailsAtOnce(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		w := &web{visits: map[string][]time.Time{}}
		client := w.client(t, b.Node())
		ctx, cancel := context.WithTimeout(t.Context(), gap/2)
		defer cancel()
		if err := fetch(ctx, client, "http://news.test/"); err != nil {
			t.Fatal(err)
		}
		err := fetch(ctx, client, "http://news.test/about")
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil || len(w.visits["news.test"]) != 1 {
			t.Errorf("got %v, with the context's error %v and visits %v", err, ctx.Err(), w.visits)
		}
	})
}
