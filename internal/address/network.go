package address

import (
	"net/netip"
	"strings"
)

// Network returns the addresses that a key stands for, if it is an address, with or without a
// port, or a network such as [Key] gives. Otherwise the result is invalid.
func Network(key string) netip.Prefix {
	if !mayBeAddress(key) {
		return netip.Prefix{}
	}
	if strings.Contains(key, "/") {
		network, _ := netip.ParsePrefix(key)
		return Canonical(network)
	}
	ip := Parse(key)
	return netip.PrefixFrom(ip, ip.BitLen())
}

// mayBeAddress rules out most other text, for which a parser would allocate an error.
func mayBeAddress(text string) bool {
	return strings.Contains(text, ":") || strings.Count(text, ".") == 3 && text[0] <= '9'
}

// Canonical returns a network without its host bits, and without any IPv4 mapping.
func Canonical(network netip.Prefix) netip.Prefix {
	if network.Addr().Is4In6() && network.Bits() >= 96 {
		network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-96)
	}
	return network.Masked()
}
