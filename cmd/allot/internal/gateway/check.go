package gateway

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/allot/allot/httplimit"
	"github.com/allot/allot/internal/gate"
	"github.com/allot/allot/rules"
)

var errUntrusted = errors.New("the caller is not one of the gateway's --trusted-proxies")

// checker answers the checks of one form.
type checker struct {
	form    form
	proxies []netip.Prefix
	limited http.Handler
	log     *slog.Logger

	logUntrusted, logMalformed rate.Sometimes
}

func newChecker(f form, set *rules.Set, proxies []netip.Prefix, log *slog.Logger) *checker {
	limit := httplimit.ForRules(set, httplimit.WithTrustedProxies(proxies...), httplimit.WithClientHeader(f.clientHeader), httplimit.WithLogger(log))
	return &checker{
		form: f, proxies: proxies, log: log,
		limited:      limit(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })),
		logUntrusted: rate.Sometimes{Interval: time.Minute},
		logMalformed: rate.Sometimes{Interval: time.Minute},
	}
}

// ServeHTTP refuses a proxy that it does not trust. To ignore its headers would put all
// its clients under one key, and hide their paths from the rules, with nobody the wiser.
func (c *checker) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch peer, isProxy := c.caller(r); {
	case isProxy:
		if asked, err := c.form.original(r); err != nil {
			c.refuse(w, &c.logMalformed, peer, http.StatusBadRequest, err)
		} else {
			c.limited.ServeHTTP(w, asked)
		}
	case c.form.direct && len(c.proxies) == 0 && !isForwarded(r.Header):
		c.limited.ServeHTTP(w, r)
	default:
		c.refuse(w, &c.logUntrusted, peer, http.StatusForbidden, errUntrusted)
	}
}

// caller returns who has sent a check, and whether that is a trusted proxy.
func (c *checker) caller(r *http.Request) (peer netip.Addr, isProxy bool) {
	peer = gate.Peer(r.RemoteAddr, nil)
	return peer, slices.ContainsFunc(c.proxies, func(n netip.Prefix) bool { return n.Contains(peer) })
}

func (c *checker) refuse(w http.ResponseWriter, logging *rate.Sometimes, peer netip.Addr, status int, cause error) {
	logging.Do(func() { c.log.Error("allot: refusing checks", "caller", peer.String(), "cause", cause.Error()) })
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(status)
	problem := map[string]any{"type": "about:blank", "title": http.StatusText(status), "status": status, "detail": cause.Error()}
	_ = json.NewEncoder(w).Encode(problem) // it fails only if the caller has gone
}
