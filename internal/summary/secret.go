package summary

import (
	"regexp"
	"slices"
	"strings"

	"github.com/allot/allot/remote"
)

// Secrecy is how a rule's keys are kept from view.
type Secrecy string

// The secrecies.
const (
	Open   Secrecy = ""       // stored and shown as they are
	Masked Secrecy = "masked" // stored as they are, and shown as their masks
	Hashed Secrecy = "hashed" // replaced by their masks before the limiter sees them
)

// The name of a credential contains one of credentialWords or an apiKey, or ends in one of
// credentialEndings. docs/rules.md lists them. One pattern for all would be too slow for each request.
var (
	credentialWords   = []string{"authorization", "bearer", "cookie", "credential", "jwt", "passw", "secret", "session", "signature", "token"}
	apiKey            = regexp.MustCompile(`api.?key`)
	credentialEndings = []string{"auth", "key", "pass", "pwd", "sid", "sig"}
)

// IsCredential reports whether an attribute holds a credential, going by its name.
func IsCredential(attribute string) bool {
	name := strings.ToLower(strings.TrimSpace(attribute))
	return slices.ContainsFunc(credentialWords, func(word string) bool { return strings.Contains(name, word) }) ||
		slices.ContainsFunc(credentialEndings, func(ending string) bool { return strings.HasSuffix(name, ending) }) ||
		strings.Contains(name, "api") && apiKey.MatchString(name)
}

// SecrecyOf returns the secrecy of a rule that forms its keys by some attributes, and may ask
// for them to be hashed.
func SecrecyOf(by []string, hash bool) Secrecy {
	switch {
	case hash:
		return Hashed
	case slices.ContainsFunc(by, IsCredential):
		return Masked
	}
	return Open
}

const (
	maskPrefix = "sha256-"
	digestText = `[\w-]{24}$` // what follows the # of a [remote.Digest]
)

var (
	maskForm   = regexp.MustCompile("^" + maskPrefix + digestText)
	digestForm = regexp.MustCompile("^#" + digestText)
)

// Mask returns what stands for a secret key: "sha256-" and the first 18 bytes of its SHA-256, in
// URL-safe base64. It is the same on every node. The key of requests that lack all their rule's
// attributes holds no secret, and stands for itself.
func Mask(key string) string {
	if strings.Trim(key, "|") == "" {
		return key
	}
	return maskPrefix + remote.Digest(key)[1:]
}

// IsMask reports whether text has the form of a [Mask].
func IsMask(text string) bool { return maskForm.MatchString(text) }

// Store returns the key that the limiter is given for one that a rule has formed.
func (s Secrecy) Store(key string) string {
	if s == Hashed {
		return Mask(key)
	}
	return key
}

// Show returns what may be shown of a key, or of its mask.
func (s Secrecy) Show(key string) string {
	if s == Open || IsMask(key) {
		return key
	}
	return Mask(key)
}

// ShowStored is Show for a key that was read back from Redis, where a long one is a digest.
func (s Secrecy) ShowStored(key string) string {
	if s != Open && digestForm.MatchString(key) {
		return maskPrefix + key[1:]
	}
	return s.Show(key)
}
