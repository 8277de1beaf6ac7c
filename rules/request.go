package rules

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strings"
	"unicode"

	"github.com/allot/allot/internal/address"
)

// ErrAttribute means that a request lacks an attribute that a rule needs, or that its
// cost or one of its [Terms] has a bad value. It is the client's fault.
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

// Observer is a [Request] that [Set.Allow] tells of each rule that it meets, as for an access log.
type Observer interface {
	Request
	// Met is called before the request is decided, once for each hit that [Set.Explain] would return.
	Met(Hit)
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

// comparison is which spellings of a value count as the same, beyond those that always do.
type comparison struct {
	// lenient takes a path in any case, and an IPv4 client inside IPv6 by either address. It
	// is for what restricts a request. What exempts one must not be gained by respelling.
	lenient bool
	// fold is [Rule.Fold].
	fold bool
}

// of leaves out what makes no difference to a form, so that more matches share an index.
func (c comparison) of(f form) comparison {
	switch f {
	case textForm:
		return comparison{fold: c.fold}
	case pathForm:
		return comparison{lenient: c.lenient || c.fold}
	case ipForm:
		return comparison{lenient: c.lenient}
	}
	return comparison{}
}

// foldText makes a text lower case, with no space around it and single spaces within.
func foldText(text string) string { return foldCase(strings.Join(strings.Fields(text), " ")) }

// foldCase goes by way of upper case, which also joins letters such as s and ſ.
func foldCase(text string) string {
	return strings.Map(func(c rune) rune { return unicode.ToLower(unicode.ToUpper(c)) }, text)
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
	lowerPath string // the same in lower case; empty until it is needed
}

// read moves on to another reading of the path.
func (v *view) read(path string) { v.path, v.lowerPath = path, "" }

// value is an attribute for matching.
func (v *view) value(a attribute, c comparison) string {
	switch a.form {
	case ipForm:
		v.addr()
		return v.ipText
	case pathForm:
		if !c.lenient {
			return v.path
		}
		if v.lowerPath == "" {
			v.lowerPath = strings.ToLower(v.path)
		}
		return v.lowerPath
	case methodForm:
		method := v.Attribute(a.name)
		if method == "GET" || method == "POST" {
			return method
		}
		return strings.ToUpper(method)
	case hostForm:
		return hostName(v.Attribute(a.name))
	}
	if c.fold {
		return foldText(v.Attribute(a.name))
	}
	return v.Attribute(a.name)
}

// key is an attribute for a key.
func (v *view) key(a attribute, fold bool) string {
	switch {
	case a.form == pathForm && fold:
		return foldCase(readings(nil, withoutParameters(v.Attribute("path")))[0])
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
		return address.Key(v.ip, v.ipv6Prefix)
	}
	return v.value(a, comparison{fold: fold})
}

func (v *view) addr() netip.Addr {
	if v.parsedIP {
		return v.ip
	}
	v.parsedIP, v.ipText = true, v.Attribute("ip")
	if ip, err := netip.ParseAddr(v.ipText); err == nil && ip.Is4() { // it has only this spelling
		v.ip = ip
	} else if ip := address.Parse(strings.TrimSpace(v.ipText)); ip.IsValid() {
		v.ip, v.ipText = ip, ip.String()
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
