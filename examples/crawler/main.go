// Crawler fetches pages as fast as it politely can: at an even pace for each
// host, however many workers and processes are crawling.
package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/allot/allot"
	"github.com/allot/allot/examples/internal/example"
)

const (
	perSecond = 5 // requests to one host
	workers   = 8
	// queue must have room for all the fleet's workers, who may all want one host.
	// Past it, a request fails with allot.ErrQueueFull.
	queue = 100
)

// polite paces an HTTP client. As a transport, it paces redirects too.
type polite struct {
	perHost *allot.Rule
	next    http.RoundTripper
}

func newClient(lim *allot.Limiter, next http.RoundTripper) (*http.Client, error) {
	perHost, err := lim.Rule("crawl", allot.LeakyBucket(perSecond, time.Second).WithQueue(queue))
	if err != nil {
		return nil, err
	}
	// The timeout includes the wait, which fails at once if it would be longer.
	return &http.Client{Transport: polite{perHost, next}, Timeout: time.Minute}, nil
}

func (p polite) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := p.perHost.Wait(req.Context(), req.URL.Host); err != nil {
		if req.Body != nil {
			req.Body.Close() // a transport must, even when it fails
		}
		return nil, err
	}
	return p.next.RoundTrip(req)
}

// crawl fetches urls, and stops at the first error.
func crawl(ctx context.Context, client *http.Client, urls []string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	for _, url := range urls {
		group.Go(func() error { return fetch(ctx, client, url) })
	}
	return group.Wait()
}

func fetch(ctx context.Context, client *http.Client, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body) // a real crawler parses it here
	return err
}

func main() { example.Main(story) }

func story(ctx context.Context, lim *allot.Limiter, out io.Writer) error {
	client, err := newClient(lim, http.DefaultTransport)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%d workers crawl 2 sites, each at %d pages a second.\n", workers, perSecond)
	start := time.Now()
	var printing sync.Mutex
	var urls []string
	for _, name := range []string{"news", "shop"} {
		site := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
			printing.Lock()
			defer printing.Unlock()
			fmt.Fprintf(out, "%.1fs %s serves %s\n", time.Since(start).Seconds(), name, req.URL.Path)
		}))
		defer site.Close()
		for _, path := range []string{"/", "/about", "/archive", "/contact"} {
			urls = append(urls, site.URL+path)
		}
	}
	return crawl(ctx, client, urls)
}
