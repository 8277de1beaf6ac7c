package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
)

const (
	keyCount  = 1_000_000
	keyFormat = "user-%07d"
	keyLength = len("user-0000000")
	zipfDraws = 4 << 20
)

// keyText is every key, end to end. Taking one allocates nothing, and the
// collector has nothing to scan.
type keyText string

var allKeys = sync.OnceValue(func() keyText {
	var text strings.Builder
	text.Grow(keyCount * keyLength)
	for i := range keyCount {
		fmt.Fprintf(&text, keyFormat, i)
	}
	return keyText(text.String())
})

func (t keyText) at(i int32) string { return string(t[int(i)*keyLength:][:keyLength]) }

// An order lists the keys that one of several callers asks for. It is drawn before
// the clock starts, and is the same for every contender.
type order func(caller, callers int) []int32

func oneKey(_, _ int) []int32 { return []int32{0} }

// dealt gives each of the first n keys to one caller.
func dealt(n int) order {
	return func(caller, callers int) []int32 {
		keys := make([]int32, 0, n/callers+1)
		for i := caller; i < n; i += callers {
			keys = append(keys, int32(i))
		}
		return keys
	}
}

// shuffled gives every caller the first n keys.
func shuffled(n int) order {
	return func(caller, _ int) []int32 {
		keys := dealt(n)(0, 1)
		rand.New(rand.NewPCG(1, uint64(caller))).Shuffle(n, func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
		return keys
	}
}

var zipfKeys = sync.OnceValue(func() []int32 {
	keys, draw := make([]int32, zipfDraws), rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.1, 1, keyCount-1)
	for i := range keys {
		keys[i] = int32(draw.Uint64())
	}
	return keys
})

func zipf(caller, callers int) []int32 {
	each := zipfDraws / callers
	return zipfKeys()[caller*each:][:each]
}
