package gateway

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allot/allot/cmd/allot/internal/target"
	"github.com/allot/allot/internal/testing/expect"
)

func readyz(g *Gateway) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	g.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/readyz", nil))
	return w
}

func TestReadiness(t *testing.T) {
	findings := map[byte]error{'a': nil, 'o': io.EOF, 'w': fmt.Errorf("%w: WRONGPASS", target.ErrMisconfigured)}
	longOutage := int(probation/probeInterval) + 1
	// In each second Redis accepts (a), is out (o) or finds a setting wrong (w),
	// and the gateway is ready (+) or not (-).
	for name, c := range map[string]struct{ redis, want string }{
		"a bad secret is mended":             {"wwa", "--+"},
		"an outage":                          {"ooa", "+++"},
		"an outage mends no secret":          {"woow", "----"},
		"a secret is mended after an outage": {"w" + strings.Repeat("o", longOutage) + "a", strings.Repeat("-", longOutage+1) + "+"},
		"a rotation under a running gateway": {"awwow", "+++++"},
		"the network comes up late":          {"ooww", "++--"},
		"a rotation during a long outage":    {strings.Repeat("o", longOutage) + "ww", strings.Repeat("+", longOutage+2)},
	} {
		synctest.Test(t, func(t *testing.T) {
			g, began := newGateway(t, io.Discard, http.NotFound), time.Now()
			g.AwaitRedis(t.Context(), func(context.Context) error {
				return findings[c.redis[min(int(time.Since(began)/probeInterval), len(c.redis)-1)]]
			})
			var got strings.Builder
			for range c.redis {
				synctest.Wait()
				got.WriteString(map[int]string{200: "+", 503: "-"}[readyz(g).Code])
				time.Sleep(probeInterval)
			}
			expect.Equal(t, name, got.String(), c.want)
		})
	}
}
