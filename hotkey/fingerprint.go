package hotkey

import (
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
)

// Fingerprint stands for a key of any length. Up to 16 bytes it is the key itself; of a
// longer one it is two independent hashes.
type Fingerprint struct {
	a, b uint64
	size uint64
}

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

// NewFingerprint returns the fingerprint of key.
func NewFingerprint(key string) Fingerprint {
	switch n := len(key); {
	case n > 16:
		return Fingerprint{maphash.String(seeds[0], key), maphash.String(seeds[1], key), uint64(n)}
	case n >= 8:
		return Fingerprint{eightBytes(key), eightBytes(key[n-8:]), uint64(n)}
	case n >= 4:
		return Fingerprint{fourBytes(key), fourBytes(key[n-4:]), uint64(n)}
	case n > 0:
		return Fingerprint{uint64(key[0])<<8 | uint64(key[n/2]), uint64(key[n-1]), uint64(n)}
	}
	return Fingerprint{}
}

// OfShard returns the fingerprint of one of a key's shards, given a number that is that shard's alone.
func (p Fingerprint) OfShard(shard uint64) Fingerprint {
	p.size ^= shard
	return p
}

// The compiler turns each of these into one load.

func fourBytes(s string) uint64 {
	_ = s[3]
	return uint64(uint32(s[0]) | uint32(s[1])<<8 | uint32(s[2])<<16 | uint32(s[3])<<24)
}

func eightBytes(s string) uint64 {
	_ = s[7]
	return uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24 |
		uint64(s[4])<<32 | uint64(s[5])<<40 | uint64(s[6])<<48 | uint64(s[7])<<56
}

// Secret picks a hash function, so that nobody can choose keys that collide.
type Secret [3]uint64

// NewSecret returns a random secret.
func NewSecret() Secret { return Secret{rand.Uint64(), rand.Uint64(), rand.Uint64()} }

// Hash hashes a fingerprint by folded multiplication, as Go's maps do without AES.
func (s *Secret) Hash(p Fingerprint) uint64 {
	hi, lo := bits.Mul64(p.a^s[0], p.b^s[1])
	hi, lo = bits.Mul64(hi^lo, p.size^s[2])
	return hi ^ lo
}
