package grpclimit_test

import (
	"context"
	"log"
	"time"

	"google.golang.org/grpc"

	"github.com/allot/allot"
	"github.com/allot/allot/grpclimit"
	"github.com/allot/allot/rules"
)

func ExampleForRule() {
	lim, _ := allot.NewLocal() // allot.New for a fleet
	defer lim.Close()
	api, _ := lim.Rule("api", allot.TokenBucket(100, time.Second))

	limit := grpclimit.ForRule(api, grpclimit.WithKey(func(_ context.Context, fullMethod, client string) string {
		return client + " " + fullMethod
	}))
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(limit.Unary), grpc.ChainStreamInterceptor(limit.Stream))
	defer server.Stop()
}

func ExampleForRules() {
	lim, _ := allot.NewLocal()
	set, err := rules.Watch(lim, "rules.yaml")
	if err != nil {
		log.Fatal(err)
	}
	limit := grpclimit.ForRules(set)
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(limit.Unary), grpc.ChainStreamInterceptor(limit.Stream))
	defer server.Stop()
}
