package httplimit

import (
	"cmp"
	"net"
	"net/http"
	"net/netip"
	"net/url"

	"github.com/allot/allot/internal/gate"
)

// request implements [gate.Request]. It reads the fields that a router does, and not
// RequestURI, so an earlier handler may rewrite them.
type request struct {
	http  *http.Request
	query url.Values // once parsed
}

func (r *request) Peer() netip.Addr {
	local, _ := r.http.Context().Value(http.LocalAddrContextKey).(net.Addr)
	return gate.Peer(r.http.RemoteAddr, local)
}

func (r *request) Header(name string) []string { return r.http.Header.Values(name) }

func (r *request) Query(name string) []string {
	if r.query == nil {
		r.query = r.http.URL.Query()
	}
	return r.query[name]
}

func (r *request) Attribute(name string) string {
	switch name {
	case "method":
		return r.http.Method
	case "host":
		return r.http.Host
	case "path":
		return wirePath(r.http.URL)
	}
	return ""
}

// wirePath is the path as it was sent. EscapedPath alone will not do: given a byte that
// should have been escaped, as in /a%2Fb", it turns %2F into a slash, while a router
// that reads RawPath does not.
func wirePath(u *url.URL) string {
	if u.RawPath != "" {
		if plain, err := url.PathUnescape(u.RawPath); err == nil && plain == u.Path {
			return u.RawPath
		}
	}
	return cmp.Or(u.EscapedPath(), "/")
}
