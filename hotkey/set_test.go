package hotkey_test

import (
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/allot/allot/hotkey"
)

func TestSetMatchesABoundedMap(t *testing.T) {
	for seed := range uint64(20) {
		random, size := rand.New(rand.NewPCG(seed, 0)), int(seed%10)
		set, want := hotkey.NewSet[int](size), map[uint64]*hotkey.Node[int]{}
		for range 500 {
			hash, node := random.Uint64N(4)<<32|random.Uint64N(3), new(hotkey.Node[int]) // long chains
			if old := want[hash]; old != nil && random.IntN(2) == 0 {
				set.Remove(hash)
				set.Remove(hash)
				delete(want, hash)
			} else if added := set.Add(hash, node); added != (old == nil && len(want) < size) {
				t.Fatalf("seed %d: adding %x to %d of %d keys gave %v", seed, hash, len(want), size, added)
			} else if added {
				want[hash] = node
			}
			if set.Find(hash) != want[hash] {
				t.Fatalf("seed %d: the wrong node for %x", seed, hash)
			}
		}
	}
}

func TestReadersFindAKeyWhileItsNeighboursChange(t *testing.T) {
	set, kept := hotkey.NewSet[int](8), &hotkey.Node[int]{Value: 42}
	set.Add(0, kept)
	var all sync.WaitGroup
	for i := range uint64(3) {
		all.Go(func() {
			for range 5000 {
				node := new(hotkey.Node[int])
				set.Add((i+1)<<32, node)
				if found := set.Find(0); found != kept || found.Value != 42 {
					t.Error("a reader lost its way")
					return
				}
				set.Remove((i + 1) << 32)
			}
		})
	}
	all.Wait()
}
