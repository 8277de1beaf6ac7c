package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// The endpoints that take checks. Envoy's are below checkPath.
const (
	checkPath   = "/check"
	ingressPath = "/ingress-nginx"
)

const (
	forHeader    = "X-Forwarded-For"
	uriHeader    = "X-Forwarded-Uri"
	methodHeader = "X-Forwarded-Method"
	hostHeader   = "X-Forwarded-Host"

	realIPHeader         = "X-Real-IP"
	originalURLHeader    = "X-Original-URL"
	originalMethodHeader = "X-Original-Method"
)

// These do not quote the URI, whose query may hold a secret.
var (
	errBadURI = errors.New("the request's URI is not a path with an optional query")
	errBadURL = errors.New(originalURLHeader + " is not a scheme, a host and a path")
)

// A form is one way in which proxies describe a request. Each has an endpoint of its own: a proxy
// replaces the headers of its own form, but passes on whatever the client put in those of the others.
type form struct {
	// clientHeader holds the client's address.
	clientHeader string
	// original returns the request that a check asks about. It guesses nothing, since a
	// wrong guess would let the request past its rules.
	original func(check *http.Request) (*http.Request, error)
	// direct is whether clients may ask for themselves, if no proxies are named.
	direct bool
}

var (
	forwardedForm = form{clientHeader: forHeader, original: fromForwarded, direct: true}
	envoyForm     = form{clientHeader: forHeader, original: fromEnvoy}
	ingressForm   = form{clientHeader: realIPHeader, original: fromIngress}
)

func isForwarded(h http.Header) bool {
	return slices.ContainsFunc([]string{forHeader, uriHeader, methodHeader, hostHeader}, func(name string) bool { return len(h[name]) > 0 })
}

// fromForwarded reads the X-Forwarded-* headers. Only the host may be missing, as it is in HTTP/1.0.
func fromForwarded(check *http.Request) (*http.Request, error) {
	h := check.Header
	if err := cmp.Or(require(h, forHeader, uriHeader, methodHeader), refuseRepeats(h, uriHeader, methodHeader, hostHeader)); err != nil {
		return nil, err
	}
	return withTarget(check, h.Get(methodHeader), h.Get(hostHeader), h.Get(uriHeader))
}

// fromEnvoy reads a check of Envoy's ext_authz filter, which has the request's own method
// and host, and its URI after a prefix.
func fromEnvoy(check *http.Request) (*http.Request, error) {
	if err := require(check.Header, forHeader); err != nil {
		return nil, err
	}
	return withTarget(check, check.Method, check.Host, strings.TrimPrefix(check.RequestURI, checkPath))
}

// fromIngress reads a check of ingress-nginx, whose URL is the scheme, the client's Host
// header and the URI, joined without escaping.
func fromIngress(check *http.Request) (*http.Request, error) {
	h := check.Header
	names := []string{realIPHeader, originalURLHeader, originalMethodHeader}
	if err := cmp.Or(require(h, names...), refuseRepeats(h, names...)); err != nil {
		return nil, err
	}
	// nginx allows no slash in a host, but does allow a ? or #. To url.Parse, either
	// would hide the path that follows.
	_, rest, _ := strings.Cut(h.Get(originalURLHeader), "://")
	host, path, found := strings.Cut(rest, "/")
	if !found || strings.ContainsAny(host, "?#") {
		return nil, errBadURL
	}
	// After "GET http://a.test/", nginx routes to a.test whatever the Host header says.
	// Only the annotation can tell of that, with ?host=$host.
	host = cmp.Or(check.URL.Query().Get("host"), host)
	return withTarget(check, h.Get(originalMethodHeader), host, "/"+path)
}

func require(h http.Header, names ...string) error {
	for _, name := range names {
		if h.Get(name) == "" {
			return fmt.Errorf("the proxy must set %s", name)
		}
	}
	return nil
}

func refuseRepeats(h http.Header, names ...string) error {
	for _, name := range names {
		if len(h.Values(name)) > 1 {
			return fmt.Errorf("%s is repeated; the proxy must replace the client's", name)
		}
	}
	return nil
}

// withTarget returns a copy of check with another method, host and URI.
func withTarget(check *http.Request, method, host, uri string) (*http.Request, error) {
	// No client may send a fragment, and servers differ on whether /login#x is /login.
	target, err := url.ParseRequestURI(uri)
	if err != nil || uri[0] != '/' && uri != "*" || strings.Contains(uri, "#") {
		return nil, errBadURI
	}
	r := *check
	r.Method, r.Host, r.URL, r.RequestURI = method, host, target, uri
	return &r, nil
}
