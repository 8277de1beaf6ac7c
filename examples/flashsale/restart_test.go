package main

import (
	"context"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

func TestTheJournalsRestoreASaleWhenEverythingRestartsEmpty(t *testing.T) {
	const stock = 6
	redis, dir := redistest.Start(t), t.TempDir()
	ctx, giveUp := context.WithTimeout(t.Context(), time.Minute)
	defer giveUp()
	start := func(name string) *instance {
		return startInstance(t, redis.Addr, filepath.Join(dir, name+".log"), stock)
	}
	do := func(in *instance, o order, s step, want answer) {
		t.Helper()
		expect.Equal(t, fmt.Sprint(o, s), insist(ctx, []*instance{in}, o, s), want.status)
	}
	buy := func(in *instance, o order) {
		t.Helper()
		do(in, o, place, held)
		do(in, o, pay, bought)
	}
	restartAll := func(name string, running ...*instance) *instance {
		for _, in := range running {
			in.kill()
		}
		redis.Restart()
		return start(name)
	}

	a, b := start("a"), start("b")
	buy(a, order{"ann", "1"})
	buy(b, order{"ann", "2"})
	buy(a, order{"bob", "1"})
	do(b, order{"bob", "2"}, place, held)

	c := restartAll("c", a, b)
	do(c, order{"ann", "3"}, place, overCap)
	do(c, order{"bob", "2"}, pay, notHeld)
	for i := range stock - 3 {
		buy(c, order{fmt.Sprint("user", i), "1"})
	}
	do(c, order{"cat", "1"}, place, soldOut)
	do(restartAll("d", c), order{"cat", "1"}, place, soldOut)
}
