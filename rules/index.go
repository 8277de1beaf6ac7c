package rules

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/allot/allot/internal/address"
)

// index finds the matches that list a value of one attribute.
type index struct {
	attribute
	comparison
	absent   []int32
	exact    table[[]int32]
	globs    []textGlob
	networks map[netip.Prefix][]int32
	lengths  []int // of those networks
	patterns *segment
}

// textGlob is a value with wildcards, and the match that lists it.
type textGlob struct {
	glob
	id int32
}

func (x *index) add(id int32, values []string) error {
	if len(values) == 0 {
		return errors.New("an empty list would select nothing")
	}
	for _, text := range values {
		if err := x.addValue(id, text); err != nil {
			return err
		}
	}
	return nil
}

func (x *index) addValue(id int32, text string) error {
	if text == "" {
		x.absent = append(x.absent, id)
		return nil
	}
	switch x.form {
	case ipForm:
		return x.addNetwork(id, text)
	case pathForm:
		return x.addPattern(id, text)
	case methodForm:
		return x.addMethod(id, text)
	case hostForm:
		return x.addHost(id, text)
	}
	return x.addText(id, text)
}

func (x *index) addMethod(id int32, text string) error {
	if err := checkMethod(text); err != nil {
		return err
	}
	method := strings.ToUpper(text)
	x.addExact(id, method)
	if method == "GET" {
		x.addExact(id, "HEAD") // routers hand it to the same handler
	}
	return nil
}

func (x *index) addHost(id int32, text string) error {
	if err := checkHost(text); err != nil {
		return err
	}
	x.addExact(id, hostName(text))
	return nil
}

func (x *index) addText(id int32, text string) error {
	if err := checkText(x.name, text); err != nil {
		return withoutSecret(err, x.name, text)
	}
	if x.fold {
		text = foldText(text)
	}
	parts := []string{text}
	if !hasOwnStars(x.name) {
		parts = splitAtStars(text)
	}
	if len(parts) == 1 {
		x.addExact(id, parts[0])
	} else {
		x.globs = append(x.globs, textGlob{parts, id})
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
	network = address.Canonical(network)
	if x.networks == nil {
		x.networks = map[netip.Prefix][]int32{}
	}
	x.networks[network] = append(x.networks[network], id)
	if !slices.Contains(x.lengths, network.Bits()) {
		x.lengths = append(x.lengths, network.Bits())
	}
	return nil
}

// find appends the matches that list v's value. Some may come twice.
func (x *index) find(ids []int32, v *view) []int32 {
	value := v.value(x.attribute, x.comparison)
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
	for _, g := range x.globs {
		if g.matches(value) {
			ids = append(ids, g.id)
		}
	}
	if x.networks != nil {
		ids = x.findNetworks(ids, v.ip)
		if x.lenient && v.ip.Is6() {
			ids = x.findNetworks(ids, address.CarriedIPv4(v.ip))
		}
	}
	return ids
}

func (x *index) findNetworks(ids []int32, ip netip.Addr) []int32 {
	for _, length := range x.lengths {
		if network, err := ip.Prefix(length); err == nil {
			ids = append(ids, x.networks[network]...)
		}
	}
	return ids
}
