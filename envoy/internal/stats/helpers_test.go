package stats

import (
	"bytes"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/caarlos0/env/v11"

	"github.com/allot/allot/internal/testing/expect"
)

const rulePrefix = "ratelimit.service.rate_limit."

// settings parses variables of the form NAME=value. Statsd is off unless they turn it on.
func settings(t testing.TB, variables ...string) Settings {
	t.Helper()
	s, err := env.ParseAsWithOptions[Settings](env.Options{Environment: env.ToMap(append([]string{"USE_STATSD=false"}, variables...))})
	expect.NoError(t, err)
	return s
}

// exported is a registry with its exporter. Read the log only while that is at rest.
type exported struct {
	*Registry
	*Exporter
	log *bytes.Buffer
}

func export(t testing.TB, variables ...string) exported {
	t.Helper()
	x := exported{Registry: NewRegistry(), log: new(bytes.Buffer)}
	var err error
	x.Exporter, err = Export(x.Registry, settings(t, variables...), slog.New(slog.NewTextHandler(x.log, &slog.HandlerOptions{Level: slog.LevelDebug})))
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, x.Close()) })
	return x
}

func get(h http.Handler, path string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w
}

func (x exported) scrape() string { return get(x.Prometheus(), "/metrics").Body.String() }

// expectLines checks that the lines of text with a prefix are those wanted, in any order.
func expectLines(t *testing.T, text, prefix string, want ...string) {
	t.Helper()
	got := slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool { return !strings.HasPrefix(line, prefix) })
	for i := range got {
		got[i] = strings.TrimPrefix(got[i], prefix)
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("after %q the lines have\n%s\nwant\n%s", prefix, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}
