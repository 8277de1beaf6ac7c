package recipes_test

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/labstack/echo/v5"
	echomiddleware "github.com/labstack/echo/v5/middleware"

	"github.com/allot/allot"
	"github.com/allot/allot/httplimit"
	"github.com/allot/allot/recipes"
	"github.com/allot/allot/rules"
)

// router serves h on /a/login, /users/ID/posts and /items/ID. A lenient one has all its
// ways of forgiving a path turned on.
type router func(limit recipes.Middleware, h http.Handler, lenient bool) http.Handler

var routers = map[string]router{
	"chi": func(limit recipes.Middleware, h http.Handler, lenient bool) http.Handler {
		r := recipes.Chi(limit)
		if lenient {
			r.Use(middleware.CleanPath, middleware.StripSlashes, middleware.GetHead)
		}
		for _, route := range []string{"/a/login", "/users/{id}/posts", "/items/{id}"} {
			r.Get(route, h.ServeHTTP)
		}
		return r
	},
	"gin": func(limit recipes.Middleware, h http.Handler, lenient bool) http.Handler {
		gin.SetMode(gin.TestMode)
		r := recipes.Gin(limit)
		r.RemoveExtraSlash, r.UseRawPath = lenient, lenient
		for _, route := range []string{"/a/login", "/users/:id/posts", "/items/:id"} {
			r.Match([]string{"GET", "HEAD"}, route, gin.WrapH(h))
		}
		return r
	},
	"echo": func(limit recipes.Middleware, h http.Handler, lenient bool) http.Handler {
		r := recipes.Echo(limit)
		if lenient {
			r.Pre(echomiddleware.RemoveTrailingSlash())
		}
		for _, route := range []string{"/a/login", "/users/:id/posts", "/items/:id"} {
			r.Match([]string{"GET", "HEAD"}, route, echo.WrapHandler(h))
		}
		return r
	},
	"net/http": func(limit recipes.Middleware, h http.Handler, _ bool) http.Handler {
		r := http.NewServeMux()
		for _, route := range []string{"/a/login", "/users/{id}/posts", "/items/{id}"} {
			r.Handle("GET "+route, h)
		}
		return limit(r)
	},
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func limitBy(t *testing.T, text string) recipes.Middleware {
	lim := must(allot.NewLocal())
	t.Cleanup(func() { lim.Close() })
	return httplimit.ForRules(must(rules.New(lim, must(rules.Parse("rules.yaml", []byte(text))))))
}

// site is a router on loopback.
type site struct {
	conn    net.Conn
	replies *bufio.Reader
	handled atomic.Int64
}

func serve(t *testing.T, r router, limit recipes.Middleware, lenient bool) *site {
	s := new(site)
	server := httptest.NewServer(r(limit, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { s.handled.Add(1) }), lenient))
	t.Cleanup(server.Close)
	s.conn = must(net.Dial("tcp", server.Listener.Addr().String()))
	t.Cleanup(func() { s.conn.Close() })
	s.replies = bufio.NewReader(s.conn)
	return s
}

// send writes a request byte for byte, and reports whether it reached the handler.
func (s *site) send(method, path string) (resp *http.Response, handled bool) {
	before := s.handled.Load()
	fmt.Fprintf(s.conn, "%s %s HTTP/1.1\r\nHost: x.test\r\n\r\n", method, path)
	resp = must(http.ReadResponse(s.replies, &http.Request{Method: method}))
	resp.Body.Close() // which reads it to the end
	return resp, s.handled.Load() > before
}

func TestADenialStopsTheRequest(t *testing.T) {
	for name, r := range routers {
		t.Run(name, func(t *testing.T) {
			s := serve(t, r, limitBy(t, "rules: [{name: login, by: [ip], limit: 2/hour}]"), false)
			for _, want := range []int{200, 200, 429} {
				resp, handled := s.send("GET", "/a/login")
				if resp.StatusCode != want || handled != (want == 200) || resp.Header.Get("RateLimit") == "" {
					t.Errorf("got %d with %v, handled: %v; want %d", resp.StatusCode, resp.Header, handled, want)
				}
			}
		})
	}
}

func TestASlotLastsAsLongAsTheHandler(t *testing.T) {
	for name, r := range routers {
		t.Run(name, func(t *testing.T) {
			limit := limitBy(t, "rules: [{name: slots, kind: concurrency, limit: 1}]")
			status := func(h http.Handler) int {
				w := httptest.NewRecorder()
				r(limit, h, false).ServeHTTP(w, httptest.NewRequest("GET", "/a/login", nil))
				return w.Code
			}
			ok, during := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), 0
			status(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { during = status(ok) }))
			if after := status(ok); during != 429 || after != 200 {
				t.Errorf("got %d during a request and %d after it", during, after)
			}
		})
	}
}

// spellings are tried on each router without a limit, to learn which reach a route.
func spellings() (paths []string) {
	odd := []string{"7", "", ".", "..", "%2e%2e", "x%2Fy", `x%2Fy"`, "%2F", "..%2F..", "x/y", "x/../7", "x%2Fy/../7", "%25", "%3F", "é%2Fx", "7;x", "7#x"}
	bases := []string{"/a/login", "/a//login", "/a/./login", "/a/x/../login", "/a/x%2Fy/../login", "/a/%2e%2e/../login", "/a%2Flogin", "/a/%6cogin", "/A/login"}
	for _, id := range odd {
		bases = append(bases, "/users/"+id+"/posts", "/users/"+id+"/%70osts", "/items/"+id)
	}
	for _, base := range bases {
		for _, prefix := range []string{"", "/", "/.", "/x/..", "/%2e%2e/..", "http://x.test"} {
			for _, suffix := range []string{"", "/", "//", "/.", "?x=/.."} {
				paths = append(paths, prefix+base+suffix)
			}
		}
	}
	return paths
}

func TestEverySpellingThatReachesARouteMeetsItsRule(t *testing.T) {
	const text = `rules: [{name: shut, match: {method: GET, path: [/a/login, "/users/{id}/posts", %q]}, limit: 0}]`
	for name, r := range routers {
		items := "/items/{id}"
		if name == "echo" {
			items = "/items/**" // a last parameter takes slashes too
		}
		for _, lenient := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " lenient=", lenient), func(t *testing.T) {
				open := serve(t, r, func(h http.Handler) http.Handler { return h }, lenient)
				shut := serve(t, r, limitBy(t, fmt.Sprintf(text, items)), lenient)
				for _, path := range spellings() {
					for _, method := range []string{"GET", "HEAD"} {
						if _, reaches := open.send(method, path); reaches {
							if resp, handled := shut.send(method, path); handled || resp.StatusCode != http.StatusTooManyRequests {
								t.Errorf("%s %s got %d", method, path, resp.StatusCode)
							}
						}
					}
				}
				if open.handled.Load() < 10 {
					t.Errorf("only %d spellings reached a route", open.handled.Load())
				}
			})
		}
	}
}
