package hotkey_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/internal/testing/expect"
)

type plainGroup struct{}

func (plainGroup) Show(key string) string { return key }

func TestOneDenialIsListedThroughAFloodOfNewKeys(t *testing.T) {
	top, random := new(hotkey.Top[plainGroup]), rand.New(rand.NewPCG(1, 2))
	isListed := func(now time.Duration) bool {
		return slices.ContainsFunc(top.Entries(now), func(e hotkey.Entry[plainGroup]) bool { return e.Key == "refused" && e.Denied > 0 })
	}
	top.Add(random.Uint64(), plainGroup{}, "refused", 0, 1, 1)
	for now := time.Duration(0); now < 3*time.Second; now += 10 * time.Microsecond {
		top.Add(random.Uint64(), plainGroup{}, "new", now, 1, 0)
	}
	expect.Equal(t, "listed after 3 s", isListed(3*time.Second), true)
	expect.Equal(t, "listed after 10 s", isListed(10*time.Second), false)
}
