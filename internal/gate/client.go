package gate

import (
	"net"
	"net/netip"
	"slices"
	"strings"
)

// Proxies is whose word is taken for a client's address.
type Proxies struct {
	Header string // X-Forwarded-For, if empty

	networks []netip.Prefix
}

// Trust adds the networks of some proxies.
func (p *Proxies) Trust(networks []netip.Prefix) {
	for _, n := range networks {
		if n.Addr().Is4In6() && n.Bits() >= 96 {
			n = netip.PrefixFrom(n.Addr().Unmap(), n.Bits()-96)
		}
		p.networks = append(p.networks, n)
	}
}

func (p *Proxies) trusts(ip netip.Addr) bool {
	return slices.ContainsFunc(p.networks, func(n netip.Prefix) bool { return n.Contains(ip) })
}

// client walks back from a trusted peer to the first hop that is not trusted. What
// lies to the left of that is the client's own text. A hop that is not an address
// gives an invalid one, not the proxy's, which may be on an allow list.
func (p *Proxies) client(hop netip.Addr, lines []string) netip.Addr {
	for _, line := range slices.Backward(lines) {
		for line != "" {
			comma := strings.LastIndexByte(line, ',')
			entry := strings.TrimSpace(line[comma+1:])
			line = line[:max(comma, 0)]
			if entry == "" {
				continue
			}
			if hop = parseAddress(entry); !p.trusts(hop) {
				return hop
			}
		}
	}
	return hop
}

// Peer returns the address of the remote end of a connection, whose local end may be
// nil. A peer on a Unix socket counts as 127.0.0.1.
func Peer(remote string, local net.Addr) netip.Addr {
	ip := parseAddress(remote)
	if _, unix := local.(*net.UnixAddr); unix && !ip.IsValid() {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return ip
}

// parseAddress drops any port, brackets, zone and IPv4 mapping. The result is invalid
// if the rest is not an address.
func parseAddress(text string) netip.Addr {
	if strings.HasPrefix(text, "[") {
		text, _, _ = strings.Cut(text[1:], "]")
	} else if strings.Count(text, ":") == 1 {
		text, _, _ = strings.Cut(text, ":")
	}
	ip, _ := netip.ParseAddr(text)
	return ip.WithZone("").Unmap()
}

// addressKey is an IPv4 address or an IPv6 network, as rules writes them. All clients
// without an address share "".
func addressKey(ip netip.Addr, ipv6Prefix int) string {
	switch {
	case !ip.IsValid():
		return ""
	case ip.Is6():
		return netip.PrefixFrom(ip, ipv6Prefix).Masked().String()
	}
	return ip.String()
}
