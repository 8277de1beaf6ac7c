// Flashsale is a shop that sells a small stock to a large crowd: a global gate, limits for each
// address and user, a cap on what one user buys, and the stock itself. An order holds its unit
// until it is paid for, cancelled or out of time.
//
// By itself it plays a short sale. As a service, of which any number can share a Redis:
//
//	flashsale serve -redis localhost:6379 -listen localhost:8080 -journal orders.log
//	curl -X PUT -H 'X-User: ann' localhost:8080/orders/1
//	curl -X POST -H 'X-User: ann' 'localhost:8080/orders/1/payment?card=good'
//	curl -X DELETE -H 'X-User: ann' localhost:8080/orders/1
//
// Any request may be repeated, at any instance. Whatever is killed or cut off, what is sold and
// what is left add up to the stock once the holds have ended.
//
// Give the instances their journals in one directory, with one extension. They are the shop's
// database: if Redis and every instance are restarted empty, the sale goes on from them.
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
	ttl := flags.Duration("ttl", 10*time.Minute, "the `time` that a buyer has to pay")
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
	s, err := newShop(lim, *units, *ttl, booksBeside(*path, journal))
	if err != nil {
		return err
	}
	handler, err := s.handler()
	if err != nil {
		return err
	}
	go s.finishLeftovers(context.Background())
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr())
	return (&http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}).Serve(listener)
}

func story(ctx context.Context, lim *allot.Limiter, out io.Writer) error {
	const units, ttl = 4, time.Second
	s, err := newShop(lim, units, ttl, &books{journal: io.Discard})
	if err != nil {
		return err
	}
	handler, err := s.handler()
	if err != nil {
		return err
	}
	send := func(user, method, path string) *httptest.ResponseRecorder {
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, method, "/orders/"+path, nil)
		r.Header.Set("X-User", user)
		handler.ServeHTTP(w, r)
		return w
	}
	tell := func(user, does, method, path string) {
		w := send(user, method, path)
		fmt.Fprintf(out, "  %s %s: %d %s", user, does, w.Code, w.Body)
	}

	fmt.Fprintf(out, "%d units are on sale, at most %d to a user, who has %v to pay.\n", units, eachUser, ttl)
	tell("ann", "orders", http.MethodPut, "1")
	tell("ann", "sends that order again", http.MethodPut, "1")
	tell("ann", "pays", http.MethodPost, "1/payment?card=good")
	tell("ann", "orders a second", http.MethodPut, "2")
	tell("ann", "orders a third", http.MethodPut, "3")
	tell("ann", "pays for the second", http.MethodPost, "2/payment?card=good")
	tell("bob", "orders, and walks away", http.MethodPut, "1")
	tell("cat", "orders", http.MethodPut, "1")
	tell("dan", "orders", http.MethodPut, "1")
	tell("cat", "pays with a bad card", http.MethodPost, "1/payment?card=bad")
	tell("cat", "cancels", http.MethodDelete, "1")
	tell("cat", "cancels again", http.MethodDelete, "1")
	tell("dan", "tries again", http.MethodPut, "1")
	tell("dan", "pays", http.MethodPost, "1/payment?card=good")
	time.Sleep(ttl)
	fmt.Fprintln(out, "Bob's time runs out.")
	tell("eve", "orders", http.MethodPut, "1")
	tell("bob", "pays", http.MethodPost, "1/payment?card=good")
	tell("eve", "pays", http.MethodPost, "1/payment?card=good")
	tell("fay", "orders", http.MethodPut, "1")
	for range 1000 {
		if w := send("bot", http.MethodPut, "1"); w.Code == http.StatusTooManyRequests {
			fmt.Fprintf(out, "A bot keeps trying, and is stopped at the door: %d\n", w.Code)
			break
		}
	}
	return nil
}
