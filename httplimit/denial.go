package httplimit

import (
	"encoding/json"
	"errors"
	"net/http"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/gate"
	"github.com/allot/allot/rules"
)

// Denial is why a request was refused.
type Denial struct {
	// Status is 429, 403, 400, 503 or 500, as the package's comment describes.
	Status int
	// Decision is zero if there is an error. Its Rule is nil for the deny list.
	Decision allot.Decision
	// Err is what prevented a decision. Only a [rules.ErrAttribute] is fit for the client.
	Err error
}

var statuses = [...]int{
	gate.Limited:     http.StatusTooManyRequests,
	gate.Forbidden:   http.StatusForbidden,
	gate.Invalid:     http.StatusBadRequest,
	gate.Unavailable: http.StatusServiceUnavailable,
	gate.Abandoned:   http.StatusServiceUnavailable,
	gate.Broken:      http.StatusInternalServerError,
}

func newDenial(v *gate.Verdict) Denial {
	if v.Err != nil {
		return Denial{Status: statuses[v.Outcome], Err: v.Err}
	}
	return Denial{Status: statuses[v.Outcome], Decision: v.Decision}
}

// problem is the body of RFC 9457.
type problem struct {
	Type     string   `json:"type"`
	Title    string   `json:"title"`
	Status   int      `json:"status"`
	Detail   string   `json:"detail,omitempty"`
	Violated []string `json:"violated-policies,omitempty"`
}

// WriteProblem answers with the denial's status and a problem+json body. It is the
// default for [WithDenialHandler], and yours may end by calling it.
func WriteProblem(w http.ResponseWriter, _ *http.Request, d Denial) {
	p := problem{Type: "about:blank", Title: http.StatusText(d.Status), Status: d.Status}
	switch {
	case errors.Is(d.Err, rules.ErrAttribute):
		p.Detail = d.Err.Error()
	case d.Decision.Rule != nil && d.Decision.Reason != allot.Unavailable:
		p.Type, p.Title = "https://iana.org/assignments/http-problem-types#quota-exceeded", "Quota exceeded"
		p.Violated = []string{policyName(d.Decision.Rule)}
	}
	h := w.Header()
	h.Del("Content-Length")
	h.Set("Content-Type", "application/problem+json")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	w.WriteHeader(d.Status)
	_ = json.NewEncoder(w).Encode(p) // it fails only if the client has gone
}
