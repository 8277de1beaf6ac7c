package gate

import (
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/allot/allot/internal/address"
)

// Proxies is whose word is taken for a client's address.
type Proxies struct {
	Header string // X-Forwarded-For, if empty

	networks []netip.Prefix
}

// Trust adds the networks of some proxies.
func (p *Proxies) Trust(networks []netip.Prefix) {
	for _, n := range networks {
		p.networks = append(p.networks, address.Canonical(n))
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
			hop = p.parse(entry)
			if !p.trusts(hop) {
				return hop
			}
		}
	}
	return hop
}

// parse reads an entry of the header. CloudFront's always ends in a port.
func (p *Proxies) parse(entry string) netip.Addr {
	if strings.EqualFold(p.Header, "CloudFront-Viewer-Address") {
		return address.ParseWithPort(entry)
	}
	return address.Parse(entry)
}

// Peer returns the address of the remote end of a connection, whose local end may be
// nil. A peer on a Unix socket counts as 127.0.0.1.
func Peer(remote string, local net.Addr) netip.Addr {
	ip := address.Parse(remote)
	if _, unix := local.(*net.UnixAddr); unix && !ip.IsValid() {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return ip
}
