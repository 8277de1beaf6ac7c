package gateway

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

const (
	forHeader    = "X-Forwarded-For"
	uriHeader    = "X-Forwarded-Uri"
	methodHeader = "X-Forwarded-Method"
	hostHeader   = "X-Forwarded-Host"
)

// errBadURI does not quote the URI, whose query may hold a secret.
var errBadURI = errors.New(uriHeader + " is not a path with an optional query")

func isForwarded(h http.Header) bool {
	return slices.ContainsFunc([]string{forHeader, uriHeader, methodHeader, hostHeader}, func(name string) bool { return len(h[name]) > 0 })
}

// original returns the request that a trusted proxy asks about. It guesses nothing,
// since a wrong guess would let the request past its rules. Only the host may be
// missing, as it is in HTTP/1.0.
func original(check *http.Request) (*http.Request, error) {
	h := check.Header
	for _, name := range []string{forHeader, uriHeader, methodHeader} {
		if h.Get(name) == "" {
			return nil, fmt.Errorf("the proxy must set %s", name)
		}
	}
	for _, name := range []string{uriHeader, methodHeader, hostHeader} {
		if len(h[name]) > 1 {
			return nil, fmt.Errorf("%s is repeated; the proxy must replace the client's", name)
		}
	}
	// No client may send a fragment, and servers differ on whether /login#x is /login.
	uri := h.Get(uriHeader)
	target, err := url.ParseRequestURI(uri)
	if err != nil || uri[0] != '/' && uri != "*" || strings.Contains(uri, "#") {
		return nil, errBadURI
	}
	r := *check
	r.Method, r.Host, r.URL, r.RequestURI = h.Get(methodHeader), h.Get(hostHeader), target, uri
	return &r, nil
}
