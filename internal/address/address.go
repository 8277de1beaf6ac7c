// Package address reads clients' IP addresses, and says which of them are one client.
package address

import (
	"net/netip"
	"strconv"
	"strings"
)

// Parse drops any port, brackets, zone and IPv4 mapping. The result is invalid if the rest
// is not an address.
func Parse(text string) netip.Addr {
	if strings.HasPrefix(text, "[") {
		text, _, _ = strings.Cut(text[1:], "]")
	} else if strings.Count(text, ":") == 1 {
		text, _, _ = strings.Cut(text, ":")
	}
	ip, err := netip.ParseAddr(text)
	if err != nil {
		ip = beforePort(text)
	}
	return ip.WithZone("").Unmap()
}

// ParseWithPort is [Parse] for a source that always adds a port, and puts no brackets around
// IPv6. In 2001:db8::5:443, the last group is then the port.
func ParseWithPort(text string) netip.Addr {
	if ip := beforePort(text); ip.IsValid() {
		return ip.WithZone("").Unmap()
	}
	return Parse(text)
}

// beforePort returns the address before the last colon, if a port follows that.
func beforePort(text string) netip.Addr {
	colon := strings.LastIndexByte(text, ':')
	if colon < 0 {
		return netip.Addr{}
	}
	if _, err := strconv.ParseUint(text[colon+1:], 10, 16); err != nil {
		return netip.Addr{}
	}
	ip, _ := netip.ParseAddr(text[:colon])
	return ip
}

// Key names a client: by its IPv4 address, even one that is carried inside IPv6, or else by
// its IPv6 network of the given length. All clients without an address share "".
func Key(ip netip.Addr, ipv6Prefix int) string {
	switch {
	case !ip.IsValid():
		return ""
	case ip.Is4():
		return ip.String()
	}
	if carried := CarriedIPv4(ip); carried.IsValid() {
		return carried.String()
	}
	return netip.PrefixFrom(ip, ipv6Prefix).Masked().String()
}

// The networks whose addresses stand for IPv4 clients.
var (
	nat64      = netip.MustParsePrefix("64:ff9b::/96")    // RFC 6052
	localNAT64 = netip.MustParsePrefix("64:ff9b:1::/48")  // RFC 8215
	translated = netip.MustParsePrefix("::ffff:0:0:0/96") // RFC 2765
	compatible = netip.MustParsePrefix("::/96")           // RFC 4291
	sixToFour  = netip.MustParsePrefix("2002::/16")       // RFC 3056
	teredo     = netip.MustParsePrefix("2001::/32")       // RFC 4380
)

// CarriedIPv4 returns the IPv4 client that a translator or a tunnel has put inside an IPv6
// address. The result is invalid if there is none.
func CarriedIPv4(ip netip.Addr) netip.Addr {
	if !ip.Is6() {
		return netip.Addr{}
	}
	b := ip.As16()
	switch {
	case nat64.Contains(ip), translated.Contains(ip), compatible.Contains(ip) && b[12] != 0: // ::1 carries nothing
		return netip.AddrFrom4([4]byte(b[12:]))
	case localNAT64.Contains(ip):
		return behindLocalNAT64(b)
	case sixToFour.Contains(ip):
		return netip.AddrFrom4([4]byte(b[2:6]))
	case teredo.Contains(ip):
		return netip.AddrFrom4([4]byte{^b[12], ^b[13], ^b[14], ^b[15]})
	}
	return netip.Addr{}
}

// behindLocalNAT64 finds the client after a prefix of 96, 64, 56 or 48 bits, which is the
// operator's choice. Only zeros follow the client, so where they start tells which it is.
// The client's address passes over byte 8.
func behindLocalNAT64(b [16]byte) netip.Addr {
	switch {
	case b[13]|b[14]|b[15] != 0:
		return netip.AddrFrom4([4]byte(b[12:]))
	case b[12] != 0:
		return netip.AddrFrom4([4]byte(b[9:13]))
	case b[11] != 0:
		return netip.AddrFrom4([4]byte{b[7], b[9], b[10], b[11]})
	}
	return netip.AddrFrom4([4]byte{b[6], b[7], b[9], b[10]})
}
