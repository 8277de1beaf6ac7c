package rules

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// index finds the matches that list a value of one attribute.
type index struct {
	attribute
	absent   []int32
	exact    table[[]int32]
	networks map[netip.Prefix][]int32
	lengths  []int // of those networks
	patterns *segment
}

func (x *index) add(id int32, values []string) error {
	if len(values) == 0 {
		return errors.New("an empty list would select nothing")
	}
	for _, text := range values {
		var err error
		switch {
		case text == "":
			x.absent = append(x.absent, id)
		case x.form == textForm:
			x.addExact(id, text)
		case x.form == ipForm:
			err = x.addNetwork(id, text)
		case x.form == pathForm:
			err = x.addPattern(id, text)
		case strings.ContainsAny(text, "*,| "):
			err = fmt.Errorf("%q must be one exact value; write several as a list, such as [a, b]", text)
		case x.form == hostForm:
			x.addExact(id, hostName(text))
		default:
			if x.addExact(id, strings.ToUpper(text)); strings.EqualFold(text, "GET") {
				x.addExact(id, "HEAD") // routers hand it to the same handler
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (x *index) addExact(id int32, value string) { x.exact.set(value, append(x.exact.get(value), id)) }

func (x *index) addNetwork(id int32, text string) error {
	network, err := netip.ParsePrefix(text)
	if ip, notOne := netip.ParseAddr(text); notOne == nil {
		network, err = ip.Prefix(ip.BitLen())
	}
	if err != nil {
		return fmt.Errorf("%q is not an address or a network, such as 192.0.2.7 or 2001:db8::/32", text)
	}
	if ip := network.Addr(); ip.Is4In6() && network.Bits() >= 96 {
		network = netip.PrefixFrom(ip.Unmap(), network.Bits()-96)
	}
	if x.networks == nil {
		x.networks = map[netip.Prefix][]int32{}
	}
	network = network.Masked()
	x.networks[network] = append(x.networks[network], id)
	if !slices.Contains(x.lengths, network.Bits()) {
		x.lengths = append(x.lengths, network.Bits())
	}
	return nil
}

// find appends the matches that list v's value. Some may come twice.
func (x *index) find(ids []int32, v *view) []int32 {
	value := v.value(x.attribute)
	if value == "" {
		return append(ids, x.absent...)
	}
	ids = append(ids, x.exact.get(value)...)
	if x.patterns != nil {
		if value == "/" { // it has no segment
			value = ""
		}
		ids = x.patterns.find(ids, value)
	}
	for _, length := range x.lengths {
		if network, err := v.ip.Prefix(length); err == nil {
			ids = append(ids, x.networks[network]...)
		}
	}
	return ids
}
