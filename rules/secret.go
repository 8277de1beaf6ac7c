package rules

import (
	"errors"
	"hash/maphash"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/internal/summary"
)

// IsCredential reports whether an attribute holds a credential, going by its name, as
// "header:Authorization" and "api_key" do. Keys that are made from one are shown as their [allot.Mask].
func IsCredential(attribute string) bool { return summary.IsCredential(attribute) }

// recentHashes spares a busy key from a SHA-256 and an allocation for each request. A key's place
// follows from its text, and another may take it over.
var (
	recentHashes [4096]atomic.Pointer[hashedKey]
	placeSeed    = maphash.MakeSeed()
)

type hashedKey struct {
	key  hotkey.Fingerprint
	hash string
}

// hashKey returns what stands for a key under [Rule.Hash].
func hashKey(key string) string {
	fingerprint := hotkey.NewFingerprint(key)
	place := &recentHashes[maphash.Comparable(placeSeed, fingerprint)%uint64(len(recentHashes))]
	recent := place.Load()
	if recent == nil || recent.key != fingerprint {
		recent = &hashedKey{fingerprint, summary.Hashed.Store(key)}
		place.Store(recent)
	}
	return recent.hash
}

// show returns what a log may say of one of the rule's keys.
func (r *rule) show(key string) string { return hotkey.Shorten(r.secrecy.Show(key)) }

// withoutSecret masks the value of an attribute in an error about it, if that is a credential.
func withoutSecret(err error, name, value string) error {
	if err == nil || !summary.IsCredential(name) || strings.Trim(value, "* ") == "" {
		return err
	}
	mask := summary.Mask(value)
	return errors.New(strings.NewReplacer(strconv.Quote(value), mask, value, mask).Replace(err.Error()))
}
