package rules

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
)

// ErrAttribute means that a request lacks an attribute that a rule needs, or that its
// cost is not a whole number above zero. It is the client's fault.
var ErrAttribute = errors.New("rules: bad request")

// Request is a set of named attributes. Rules know the meaning of these:
//
//   - "ip": an address, with or without a port.
//   - "path": as it is on the wire, with its %XX escapes and perhaps a query.
//   - "method" and "host": in any case, the host with or without a port.
//
// Any other is plain text, such as "user", "header:x-api-key" or "query:page".
type Request interface {
	// Attribute returns a value, or "" if it is missing. The name is in lower case,
	// except for what follows "query:".
	Attribute(name string) string
}

// Attributes is a [Request] in a map, with names as [Request.Attribute] gets them.
type Attributes map[string]string

// Attribute implements [Request].
func (a Attributes) Attribute(name string) string { return a[name] }

// attribute is a name, and how its values are read.
type attribute struct {
	name string
	form form
}

type form uint8

const (
	textForm form = iota
	ipForm
	pathForm
	methodForm
	hostForm
)

var (
	forms    = map[string]form{"ip": ipForm, "path": pathForm, "method": methodForm, "host": hostForm}
	nameForm = regexp.MustCompile(`^(?:(?:header:)?[\p{L}\d_][\p{L}\d_-]*|query:[^\s&=]+)$`)
)

// Canonical returns an attribute's name as [Request.Attribute] gets it.
func Canonical(name string) string {
	kind, rest, found := strings.Cut(name, ":")
	kind, rest = strings.ToLower(strings.TrimSpace(kind)), strings.TrimSpace(rest)
	switch {
	case !found:
		return kind
	case kind == "query":
		return kind + ":" + rest
	}
	return kind + ":" + strings.ToLower(rest)
}

func newAttribute(name string) (attribute, error) {
	canonical := Canonical(name)
	if !nameForm.MatchString(canonical) {
		return attribute{}, fmt.Errorf("%q is not the name of an attribute, such as ip, path, user, header:X-Api-Key or query:page", name)
	}
	return attribute{canonical, forms[canonical]}, nil
}

// view is a request with each spelling of a value made one.
type view struct {
	Request
	ipv6Prefix int

	parsedIP bool
	ip       netip.Addr // invalid unless ipText is an address
	ipText   string

	cleanPath string
	path      string // the reading that is being matched
}

// value is an attribute for matching.
func (v *view) value(a attribute) string {
	switch a.form {
	case ipForm:
		v.addr()
		return v.ipText
	case pathForm:
		return v.path
	case methodForm:
		method := v.Attribute(a.name)
		if method == "GET" || method == "POST" {
			return method
		}
		return strings.ToUpper(method)
	case hostForm:
		return hostName(v.Attribute(a.name))
	}
	return v.Attribute(a.name)
}

// key is an attribute for a key.
func (v *view) key(a attribute) string {
	switch {
	case a.form == pathForm:
		return v.cleanPath
	case a.form == ipForm && !v.parsedIP:
		if text := v.Attribute("ip"); isDotted(text) {
			return text
		}
		fallthrough
	case a.form == ipForm:
		if !v.addr().Is6() {
			return v.ipText
		}
		network, _ := v.ip.Prefix(v.ipv6Prefix) // its length has been checked
		return network.String()
	}
	return v.value(a)
}

func (v *view) addr() netip.Addr {
	if v.parsedIP {
		return v.ip
	}
	v.parsedIP, v.ipText = true, v.Attribute("ip")
	if ip, err := netip.ParseAddr(v.ipText); err == nil && ip.Is4() { // it has only this spelling
		v.ip = ip
	} else if ip, err := netip.ParseAddr(withoutPort(v.ipText)); err == nil {
		v.ip = ip.WithZone("").Unmap()
		v.ipText = v.ip.String()
	}
	return v.ip
}

// isDotted is true of an IPv4 address in its one spelling, which needs no parsing.
func isDotted(text string) bool {
	for i := range len(text) {
		if text[i] < '.' || text[i] > '9' {
			return false
		}
	}
	return true
}

func withoutPort(address string) string {
	address = strings.TrimSpace(address)
	if host, _, err := net.SplitHostPort(address); err == nil {
		return host
	}
	return strings.Trim(address, "[]")
}

func hostName(host string) string {
	if strings.Contains(host, ":") {
		host = withoutPort(host)
	}
	return strings.ToLower(strings.TrimSuffix(host, "."))
}

// readings appends the paths that a router might take raw for, the cleanest first.
// Routers differ on whether %2F divides segments and whether ".." is resolved, so a
// request meets the rules of every reading.
func readings(paths []string, raw string) []string {
	raw, _, _ = strings.Cut(raw, "?")
	if raw == "" || raw == "/" || isPlainPath(raw) {
		return append(paths, raw)
	}
	segments := strings.Split(strings.TrimPrefix(raw, "/"), "/")
	whole := make([]string, len(segments))
	for i, s := range segments {
		segments[i] = unescape(s)
		whole[i] = strings.ReplaceAll(segments[i], "/", "%2F")
	}
	decoded, undivided := "/"+strings.Join(segments, "/"), "/"+strings.Join(whole, "/")
	cleanedFirst := strings.Split(path.Clean("/"+raw), "/") // %2e%2e is then a name like any other
	for i, s := range cleanedFirst {
		cleanedFirst[i] = strings.ReplaceAll(unescape(s), "/", "%2F")
	}
	for _, p := range [...]string{path.Clean(decoded), path.Clean(undivided), strings.Join(cleanedFirst, "/"), decoded, undivided} {
		if len(p) > 1 {
			p = strings.TrimSuffix(p, "/")
		}
		if !slices.Contains(paths, p) {
			paths = append(paths, p)
		}
	}
	return paths
}

func isPlainPath(p string) bool {
	previous := byte(0)
	for i := range len(p) {
		if p[i] == '%' || previous == '/' && (p[i] == '/' || p[i] == '.') {
			return false
		}
		previous = p[i]
	}
	return p[0] == '/' && previous != '/'
}

func unescape(s string) string {
	if plain, err := url.PathUnescape(s); err == nil {
		return plain
	}
	return s
}
