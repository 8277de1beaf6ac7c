// Flashsale is a shop that sells a small stock to a large crowd: a global gate, limits
// for each address and user, a cap on what one user buys, and the stock itself, to
// which a failed payment returns its unit.
//
// By itself it plays a short sale. As a service, of which any number can share a Redis:
//
//	flashsale serve -redis localhost:6379 -listen localhost:8080 -journal orders.log
//	curl -X POST -H 'X-User: ann' 'localhost:8080/buy?card=good'
//
// Give the instances their journals in one directory, with one extension. They are the shop's
// database: if Redis and every instance are restarted empty, the sale goes on from them.
//
// A crash or an outage can strand a unit, and never sells one twice. Each stranded unit
// belongs to an order whose last line in a journal is "paying", or perhaps to one at
// "asking" or "declined". Once the orders are settled, Refund puts such units back on sale.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/examples/internal/example"
)

const prefix = "flashsale"

func main() {
	if len(os.Args) > 1 && os.Args[1] == "serve" {
		log.Fatal(serve(os.Args[2:]))
	}
	example.Main(story)
}

// serve runs one instance until it fails, and prints its address first.
func serve(args []string) error {
	flags := flag.NewFlagSet("flashsale serve", flag.ExitOnError)
	url := flags.String("redis", "localhost:6379", "the `URL` of the Redis that the instances share")
	listen := flags.String("listen", "localhost:8080", "the `address` to serve on")
	path := flags.String("journal", "orders.log", "the `file` to append this instance's orders to")
	units := flags.Int64("stock", 1000, "the `units` on sale, over all instances")
	_ = flags.Parse(args) // it exits on an error

	journal, err := os.OpenFile(*path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer journal.Close()
	rdb, err := example.Connect(*url)
	if err != nil {
		return err
	}
	defer rdb.Close()
	lim, err := allot.New(rdb, allot.WithPrefix(prefix), allot.WithTimeout(timeout))
	if err != nil {
		return err
	}
	defer lim.Close()
	handler, err := open(lim, *units, journal, booksBeside(*path))
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr())
	return (&http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}).Serve(listener)
}

func open(lim *allot.Limiter, units int64, journal io.Writer, b *books) (http.Handler, error) {
	s, err := newShop(lim, units, journal, b)
	if err != nil {
		return nil, err
	}
	return s.handler()
}

func story(ctx context.Context, lim *allot.Limiter, out io.Writer) error {
	const units = 4
	handler, err := open(lim, units, io.Discard, new(books))
	if err != nil {
		return err
	}
	buy := func(user, card string) *httptest.ResponseRecorder {
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodPost, "/buy?card="+card, nil)
		r.Header.Set("X-User", user)
		handler.ServeHTTP(w, r)
		return w
	}
	fmt.Fprintf(out, "%d units are on sale, at most %d to a user.\n", units, eachUser)
	for _, o := range []struct{ user, card string }{
		{"ann", "good"}, {"ann", "good"}, {"ann", "good"},
		{"bob", "good"}, {"cat", "bad"}, {"dan", "good"}, {"eve", "good"},
	} {
		w := buy(o.user, o.card)
		fmt.Fprintf(out, "  %s, with a %s card: %d %s", o.user, o.card, w.Code, w.Body)
	}
	for range 1000 {
		if w := buy("bot", "good"); w.Code == http.StatusTooManyRequests {
			fmt.Fprintf(out, "A bot keeps trying, and is stopped at the door: %d\n", w.Code)
			break
		}
	}
	return nil
}
