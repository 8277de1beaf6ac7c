package hotkey_test

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/local"
)

func TestDetectorNeedsThresholdWithinWindow(t *testing.T) {
	const slowest = hotkey.Window / (hotkey.Threshold - 1)
	for _, c := range []struct {
		gap time.Duration
		hot bool
	}{{0, true}, {time.Millisecond, true}, {slowest, true}, {slowest + 1, false}, {time.Minute, false}} {
		d := new(hotkey.Detector)
		for i := 1; i <= 3*hotkey.Threshold; i++ {
			heat, hot := d.Observe(0, time.Duration(i)*c.gap, 3)
			if hot != (c.hot && i%hotkey.Threshold == 0) {
				t.Fatalf("with requests %v apart, hot is %v at number %d", c.gap, hot, i)
			}
			want := local.Heat{Calls: hotkey.Threshold, Tokens: 3 * hotkey.Threshold, Span: (hotkey.Threshold - 1) * c.gap}
			if hot && heat != want {
				t.Fatalf("got %+v, want %+v", heat, want)
			}
		}
	}
}

func TestDetectorFindsHotKeysInAFloodOfNewOnes(t *testing.T) {
	const seed, hotKeys, requests = 1, 100, 500_000
	random, d := rand.New(rand.NewPCG(seed, 0)), new(hotkey.Detector)
	hashes, found := make([]uint64, hotKeys), map[uint64]bool{}
	for i := range hashes {
		hashes[i] = random.Uint64()
	}
	for i := range requests {
		hash := random.Uint64()
		if i%50 == 0 {
			hash = hashes[random.IntN(hotKeys)]
		}
		if _, hot := d.Observe(hash, time.Duration(i)*time.Second/requests, 1); hot {
			found[hash] = true
		}
	}
	for _, hash := range hashes {
		if !found[hash] || len(found) != hotKeys {
			t.Fatalf("seed %d: found %d keys for %d hot ones; %x: %v", seed, len(found), hotKeys, hash, found[hash])
		}
	}
}

func TestDetectorLosesNoConcurrentRequest(t *testing.T) {
	var promotions atomic.Int64
	var callers sync.WaitGroup
	d := new(hotkey.Detector)
	for range 8 {
		callers.Go(func() {
			for range 100 * hotkey.Threshold {
				if _, hot := d.Observe(7, 0, 1); hot {
					promotions.Add(1)
				}
			}
		})
	}
	if callers.Wait(); promotions.Load() != 800 {
		t.Errorf("the key became hot %d times, want 800", promotions.Load())
	}
}
