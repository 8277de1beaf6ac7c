package main

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/address"
	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/rules"
)

// This file turns what the user typed into the key that the rule would form. Its errors never
// repeat a key, which may be a secret.

var (
	// shortened matches what top and blocks show in place of a long key.
	shortened = regexp.MustCompile(`^#[\w-]{24}$|^.{30,}…$`)
	// keyPart matches the first attribute of a key that has several, with | and \ escaped in each.
	keyPart   = regexp.MustCompile(`^(?s:[^|\\]|\\.?)*`)
	unescaper = strings.NewReplacer(`\\`, `\`, `\|`, `|`)

	// usualIPv6Prefixes is the networks by which code may key an IPv6 client.
	usualIPv6Prefixes = []int{64, 56, 48}
)

// readKey takes in the argument KEY.
func (s *subject) readKey(typed string) error {
	switch {
	case shortened.MatchString(typed):
		return errors.New("that is how a long key is shown; give the key in full")
	case s.form == nil || s.form.Removed:
		s.readCodeKey(typed)
		return nil
	case len(s.form.By) == 0 && typed != "":
		return fmt.Errorf(`rule %q has one global key; write "" for KEY`, s.rule)
	}
	values := splitKey(typed, len(s.form.By))
	if len(values) != len(s.form.By) {
		return fmt.Errorf(`rule %q has keys of the form %s, with \| for a | in a value`, s.rule, strings.Join(s.form.By, "|"))
	}
	request := rules.Attributes{}
	for i, name := range s.form.By {
		request[name] = values[i]
	}
	if err := s.readAddress(request); err != nil || s.isNetwork {
		return err
	}
	return s.meet(request, s.overridesFollowFromKey())
}

// readRequest takes in the values of --request.
func (s *subject) readRequest(pairs []string) error {
	request, err := attributes(pairs)
	if err != nil {
		return errors.New("--request needs NAME=VALUE, such as ip=192.0.2.7")
	}
	for _, name := range s.form.By {
		if _, ok := request[name]; !ok {
			return fmt.Errorf("rule %q is keyed by %s; add --request %[2]s=VALUE", s.rule, name)
		}
	}
	if err := s.readAddress(request); err != nil || s.isNetwork {
		return err
	}
	return s.meet(request, true)
}

// readCodeKey takes in a key of a rule that is set in code, and so may form its keys in any way. An
// IPv6 address is blocked as a network of one, which refuses its client however that is keyed.
func (s *subject) readCodeKey(typed string) {
	s.keys, s.network = []string{typed}, address.Network(typed)
	if !s.network.IsValid() {
		return
	}
	ip := s.network.Addr()
	switch {
	case strings.Contains(typed, "/"):
		s.keys, s.isNetwork = append(s.keys, s.network.String()), true
	case typed != ip.String() || ip.Is6():
		s.keys, s.isNetwork = append(s.keys, ip.String()), true
		for _, bits := range usualIPv6Prefixes {
			s.keys = append(s.keys, address.Key(ip, bits))
		}
		if carried := address.CarriedIPv4(ip); carried.IsValid() {
			s.network = netip.PrefixFrom(carried, 32)
		}
	}
	s.keys = slices.Compact(s.keys)
}

// splitKey returns the values in a key of a rule with some number of attributes.
func splitKey(key string, attributes int) (values []string) {
	if attributes <= 1 {
		return []string{key}[:attributes]
	}
	for more := true; more; {
		part := keyPart.FindString(key)
		values = append(values, unescaper.Replace(part))
		key, more = strings.CutPrefix(key[len(part):], "|")
	}
	return values
}

// readAddress finds out whether a request names a network. One that lies within a single key gives
// way to an address in it.
func (s *subject) readAddress(request rules.Attributes) error {
	by := s.form.By
	if !slices.Contains(by, "ip") {
		if len(by) == 1 && strings.Contains(request[by[0]], "/") && address.Network(request[by[0]]).IsValid() {
			s.unblockable = fmt.Errorf("rule %q is keyed by %s, and only one that is keyed by ip can block a network", s.rule, by[0])
		}
		return nil
	}
	network := address.Network(strings.TrimSpace(request["ip"]))
	if !network.IsValid() {
		if request["ip"] != "" {
			s.unblockable = fmt.Errorf("rule %q is keyed by ip, and that is not an address or a network", s.rule)
		}
		return nil
	}
	key := address.Network(address.Key(network.Addr(), s.form.IPv6Prefix))
	switch isPlain := len(by) == 1 && s.secrecy == summary.Open; {
	case key.Addr().Is4() && network.Addr().Is6() && !network.IsSingleIP():
		return errors.New("the rules key the clients in that network by their IPv4 addresses; give those")
	case network.Bits() >= key.Bits():
		request["ip"] = network.Addr().String()
		if isPlain {
			s.network, s.typedNetwork = key, network
		}
	case isPlain:
		s.network, s.isNetwork = network, true
	default:
		return fmt.Errorf("rule %q takes no network: that needs a rule that is keyed by ip alone, and not hashed", s.rule)
	}
	return nil
}

// overridesFollowFromKey reports whether the key alone tells which override its requests meet.
func (s *subject) overridesFollowFromKey() bool {
	if s.file == nil {
		return false
	}
	for _, o := range s.file.Rules[0].Overrides {
		for name := range o.Match {
			if !slices.Contains(s.form.By, rules.Canonical(name)) {
				return false
			}
		}
	}
	return true
}

// meet forms the key of a request, whether or not the rule would select it. If the request is
// complete, it also picks the limits that it meets, from the file.
func (s *subject) meet(request rules.Attributes, isComplete bool) error {
	r := rules.Rule{Name: "key", By: s.form.By, Fold: s.form.Fold, Limit: allot.Unlimited()}
	if isComplete {
		r = s.file.Rules[0]
		r.Match, r.Missing, r.CostFrom, r.Hash = nil, rules.Share, "", false
	}
	hits, _, err := explainUnder(&rules.Config{Rules: []rules.Rule{r}, IPv6Prefix: s.form.IPv6Prefix}, request)
	if err != nil {
		return err
	}
	if len(hits) == 0 {
		return fmt.Errorf("rule %q does not limit this request", s.rule)
	}
	s.keys = []string{s.secrecy.Store(hits[0].Key)}
	if isComplete {
		s.limits = nil
		for _, hit := range hits {
			s.addLimits(hit.Rule.Limit())
		}
	}
	s.request = request
	return nil
}

// isListed reports whether all the key's requests match an entry of an allow or deny list.
func (s *subject) isListed(list []rules.Match) bool {
	if s.isNetwork {
		return slices.ContainsFunc(list, s.coversNetwork)
	}
	_, listing, _ := explainUnder(&rules.Config{Allow: presentOnly(list, s.request)}, s.request)
	return listing == rules.AllowListed
}

// coversNetwork reports whether a match selects every request from the subject's network.
func (s *subject) coversNetwork(m rules.Match) bool {
	return len(m) == 1 && slices.ContainsFunc(m["ip"], func(value string) bool { return contains(address.Network(value), s.network) })
}

// contains reports whether all of one network is in another.
func contains(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Overlaps(inner)
}

// presentOnly returns the matches that name only attributes which a request has.
func presentOnly(matches []rules.Match, request rules.Attributes) []rules.Match {
	return slices.DeleteFunc(slices.Clone(matches), func(m rules.Match) bool {
		for name := range m {
			if _, ok := request[rules.Canonical(name)]; !ok {
				return true
			}
		}
		return false
	})
}
