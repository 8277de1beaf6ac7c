package gateway

import (
	"errors"
	"net/http"
	"sync/atomic"
)

var errBothForms = errors.New("the check has both " + uriHeader + " and " + originalURLHeader + ", and one is the client's; ingress-nginx should ask at " + ingressPath)

// eitherForm serves checkPath, where ingress-nginx may ask as well as the proxies that set
// X-Forwarded-Uri. A check without that header can only be from ingress-nginx. Once one has come,
// a check with both forms is refused, since nothing tells which is forged.
type eitherForm struct {
	forwarded, ingress *checker
	ingressAsks        atomic.Bool
}

func (e *eitherForm) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get(originalURLHeader) == "" {
		e.forwarded.ServeHTTP(w, r)
		return
	}
	switch peer, isProxy := e.ingress.caller(r); {
	case !isProxy:
		e.forwarded.ServeHTTP(w, r)
	case r.Header.Get(uriHeader) == "":
		e.ingressAsks.Store(true)
		e.ingress.ServeHTTP(w, r)
	case e.ingressAsks.Load():
		e.ingress.refuse(w, &e.ingress.logMalformed, peer, http.StatusBadRequest, errBothForms)
	default:
		e.forwarded.ServeHTTP(w, r)
	}
}
