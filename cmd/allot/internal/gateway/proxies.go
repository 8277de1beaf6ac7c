package gateway

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/allot/allot/internal/address"
)

// ParseProxies reads networks, and single addresses.
func ParseProxies(texts []string) (networks []netip.Prefix, err error) {
	for _, text := range texts {
		text = strings.TrimSpace(text)
		n, err := netip.ParsePrefix(text)
		if ip, notAddress := netip.ParseAddr(text); notAddress == nil {
			n, err = ip.Prefix(ip.BitLen())
		}
		if err != nil {
			return nil, fmt.Errorf("%q is not an address, or a network such as 10.0.0.0/8", text)
		}
		n = address.Canonical(n)
		if n.Bits() == 0 {
			return nil, fmt.Errorf("%s would let every client choose its own address; name only your proxies", text)
		}
		networks = append(networks, n)
	}
	return networks, nil
}
