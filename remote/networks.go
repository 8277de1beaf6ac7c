package remote

import (
	"net/netip"
	"strings"
)

// In the fleet list, a network has a subject like a key's. It starts with "#", as a digest does,
// and has a "/", as no digest does. So no key that a client can choose passes for a network.

// NetworkSubject names a network of the rule whose subjects begin with the given text.
func NetworkSubject(subjects string, network netip.Prefix) string {
	return subjects + "#" + Text(network.String())
}

// AnyNetworkSubject names the entry that is in the list for as long as any network of a rule is.
func AnyNetworkSubject(subjects string) string { return subjects + "#/" }

// SplitSubject returns how the subjects of a subject's rule begin, and its key as it has it.
func SplitSubject(subject string) (subjects, key string) {
	start := strings.IndexByte(subject, ':') + 1
	return subject[:start], subject[start:]
}

// SubjectNetwork returns the network that a subject names. The result is invalid for a key's.
func SubjectNetwork(subject string) netip.Prefix {
	if _, key := SplitSubject(subject); !strings.HasPrefix(key, "#") {
		return netip.Prefix{}
	}
	_, key := ReadSubject(subject)
	network, _ := netip.ParsePrefix(strings.TrimPrefix(key, "#"))
	return network.Masked()
}
