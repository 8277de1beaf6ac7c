package hotkey

import (
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
)

// Print stands for a key of any length. Up to 16 bytes it is the key itself; of a
// longer one it is two independent hashes.
type Print struct {
	a, b uint64
	size int
}

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

// NewPrint returns the print of key.
func NewPrint(key string) Print {
	switch n := len(key); {
	case n > 16:
		return Print{maphash.String(seeds[0], key), maphash.String(seeds[1], key), n}
	case n >= 8:
		return Print{eightBytes(key), eightBytes(key[n-8:]), n}
	case n >= 4:
		return Print{fourBytes(key), fourBytes(key[n-4:]), n}
	case n > 0:
		return Print{uint64(key[0])<<8 | uint64(key[n/2]), uint64(key[n-1]), n}
	}
	return Print{}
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

// Hash hashes a print by folded multiplication, as Go's maps do without AES.
func (s *Secret) Hash(p Print) uint64 {
	hi, lo := bits.Mul64(p.a^s[0], p.b^s[1])
	hi, lo = bits.Mul64(hi^lo, uint64(p.size)^s[2])
	return hi ^ lo
}
