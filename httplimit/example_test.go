package httplimit_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/httplimit"
	"github.com/allot/allot/rules"
)

func ExampleForRule() {
	lim, _ := allot.NewLocal() // allot.New for a fleet
	defer lim.Close()
	api, _ := lim.Rule("api", allot.TokenBucket(1, time.Minute))

	handler := httplimit.ForRule(api)(http.NewServeMux())

	w := httptest.NewRecorder()
	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("GET", "/", nil))
	handler.ServeHTTP(w, httptest.NewRequest("GET", "/", nil))
	fmt.Println(w.Code, w.Header().Get("Retry-After"), w.Header().Get("RateLimit"))
	// Output: 429 60 "api";r=0;t=60
}

func ExampleForRules() {
	lim, _ := allot.NewLocal()
	set, err := rules.Watch(lim, "rules.yaml")
	if err != nil {
		log.Fatal(err)
	}
	limit := httplimit.ForRules(set, httplimit.WithTrustedProxies(netip.MustParsePrefix("10.0.0.0/8")))
	log.Fatal(http.ListenAndServe("localhost:8080", limit(http.NewServeMux())))
}

func ExampleTransport() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "120")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer server.Close()
	lim, _ := allot.NewLocal()
	defer lim.Close()
	perHost, _ := lim.Rule("outgoing", allot.LeakyBucket(5, time.Second).WithQueue(100))

	client := &http.Client{Transport: &httplimit.Transport{Rule: perHost}, Timeout: time.Minute}

	for range 2 {
		if resp, err := client.Get(server.URL); err != nil {
			fmt.Println("not sent: the wait is longer than the timeout")
		} else {
			resp.Body.Close()
			fmt.Println(resp.Status)
		}
	}
	// Output:
	// 429 Too Many Requests
	// not sent: the wait is longer than the timeout
}

func ExampleWithPlan() {
	lim, _ := allot.NewLocal()
	defer lim.Close()
	api, _ := lim.Rule("api", allot.TokenBucket(10, time.Minute))
	plans := map[string]allot.Limit{"acme": allot.TokenBucket(600, time.Minute)}

	limit := httplimit.ForRule(api,
		httplimit.WithKey(func(r *http.Request, _ string) string { return r.FormValue("tenant") }),
		httplimit.WithPlan(func(_ *http.Request, tenant string) (allot.Limit, int64, error) {
			if plan, ok := plans[tenant]; ok {
				return plan, 5, nil
			}
			return api.Limit(), 5, nil
		}))

	w := httptest.NewRecorder()
	limit(http.NewServeMux()).ServeHTTP(w, httptest.NewRequest("GET", "/?tenant=acme", nil))
	fmt.Println(w.Header().Get("RateLimit-Policy"), w.Header().Get("RateLimit"))
	// Output: "api";q=600;w=60 "api";r=595;t=1
}
