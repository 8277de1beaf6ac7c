package settings

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"unicode"
)

// Prefix returns the limiter's prefix. It starts with CACHE_KEY_PREFIX, so an ACL for that still fits.
// From a character or a length that allot does not take, a hash stands for the rest.
func (s *Settings) Prefix() string {
	const longest = 80 // of allot's 128 bytes, this leaves room for the hash and the suffixes
	head := s.CacheKeyPrefix[:min(len(s.CacheKeyPrefix), longest)]
	if i := strings.IndexFunc(head, func(r rune) bool { return r == '{' || r == '}' || unicode.IsControl(r) }); i >= 0 {
		head = head[:i]
	}
	if head != s.CacheKeyPrefix {
		hash := sha256.Sum256([]byte(s.CacheKeyPrefix))
		head += fmt.Sprintf("%x-", hash[:8])
	}
	return head + "allot-envoy"
}

// PerSecondPrefix returns that of the second limiter. It differs from [Settings.Prefix], or a process
// whose limiters share a Redis would count as two nodes.
func (s *Settings) PerSecondPrefix() string { return s.Prefix() + "-per-second" }
