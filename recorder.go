package allot

import (
	"sync/atomic"

	"github.com/allot/allot/internal/summary"
)

func init() {
	summary.RecorderOf = func(l summary.Limiter) summary.Recorder { return &l.(*Limiter).recorder }
}

// recorder keeps what rule sets say of themselves, for the node's summary and metrics. It
// implements [summary.Recorder].
type recorder struct {
	version atomic.Pointer[rulesVersion] // nil without a rule set
}

type rulesVersion struct{ name, source string }

func (r *recorder) SetVersion(version, source string) {
	r.version.Store(&rulesVersion{version, source})
}
