package local

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"
)

// randomNetwork picks from so few bits that networks often nest and repeat.
func randomNetwork(r *rand.Rand) netip.Prefix {
	var b [16]byte
	for _, i := range []int{0, 3, 7, 15} {
		b[i] = byte(r.IntN(256)) & 0x83
	}
	ip := netip.AddrFrom16(b)
	if r.IntN(2) == 0 {
		ip = netip.AddrFrom4([4]byte(b[:4]))
	}
	return netip.PrefixFrom(ip, r.IntN(ip.BitLen()+1)).Masked()
}

func TestNetworksAnswerAsAListWould(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	var networks Networks
	ends := map[netip.Prefix]time.Duration{}
	for now := range time.Duration(3000) {
		network, span := randomNetwork(r), time.Duration(r.IntN(3)*r.IntN(60))
		networks.Update("r", network, now, func() time.Duration { return span })
		ends[network] = now + span
		if now%100 == 0 {
			networks.Sweep(now)
		}
		key := randomNetwork(r)
		var want time.Duration
		for blocked, end := range ends {
			if blocked.Overlaps(key) {
				want = max(want, end-now)
			}
		}
		if got := networks.Left("r", key, now); got != want || networks.Left("other", key, now) != 0 {
			t.Fatalf("at %d, %v is blocked for %d, want %d and only under its rule", now, key, got, want)
		}
	}
	if networks.Sweep(time.Second); networks.Any() {
		t.Error("blocks that are over were kept")
	}
}

func BenchmarkNetworksLeft(b *testing.B) {
	for _, count := range []int{1, 1000, MaxBlocks} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			r := rand.New(rand.NewPCG(1, 2))
			random := func(bits int) netip.Prefix {
				return netip.PrefixFrom(netip.AddrFrom4([4]byte{byte(r.Int()), byte(r.Int()), byte(r.Int()), byte(r.Int())}), bits).Masked()
			}
			var networks Networks
			for range count {
				networks.Update("r", random(24), 0, func() time.Duration { return time.Hour })
			}
			for b.Loop() {
				networks.Left("r", random(32), 0)
			}
		})
	}
}
