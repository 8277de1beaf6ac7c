package source

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	rlsconf "github.com/envoyproxy/go-control-plane/ratelimit/config/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/allot/allot/envoy/internal/config"
	"github.com/allot/allot/internal/testing/expect"
)

// mutualTLS returns settings for either side, which show one new certificate and trust only that.
func mutualTLS(t *testing.T) *tls.Config {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	expect.NoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), DNSNames: []string{"xds.test"}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	expect.NoError(t, err)
	cert, err := x509.ParseCertificate(der)
	expect.NoError(t, err)
	trusted := x509.NewCertPool()
	trusted.AddCert(cert)
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}},
		ServerName:   "xds.test", RootCAs: trusted, ClientCAs: trusted, ClientAuth: tls.RequireAndVerifyClientCert,
	}
}

// events is what has happened and has not been checked yet.
type events chan string

func (e events) Write(line []byte) (int, error) {
	e.add(string(line))
	return len(line), nil
}

func (e events) add(event string) {
	select {
	case e <- event:
	default:
	}
}

func (e events) next(t *testing.T) string {
	t.Helper()
	select {
	case event := <-e:
		return event
	case <-time.After(20 * time.Second):
		t.Fatal("nothing happened")
		return ""
	}
}

// controlPlane is go-control-plane's server with a snapshot cache.
type controlPlane struct {
	addr             string
	snapshots        cache.SnapshotCache
	stop             func()
	streams, replies events
}

func startControlPlane(t *testing.T, addr string, identity *tls.Config) *controlPlane {
	listener, err := net.Listen("tcp", addr)
	expect.NoError(t, err)
	g := grpc.NewServer(grpc.Creds(credentials.NewTLS(identity)))
	p := &controlPlane{listener.Addr().String(), cache.NewSnapshotCache(true, cache.IDHash{}, nil), g.Stop, make(events, 100), make(events, 100)}
	discovery.RegisterAggregatedDiscoveryServiceServer(g, server.NewServer(t.Context(), p.snapshots, server.CallbackFuncs{
		StreamOpenFunc: func(ctx context.Context, _ int64, _ string) error {
			p.streams.add(fmt.Sprint(metadata.ValueFromIncomingContext(ctx, "x-tenant")))
			return nil
		},
		StreamRequestFunc: func(_ int64, r *discovery.DiscoveryRequest) error {
			switch {
			case r.GetResponseNonce() == "":
				p.streams.add(fmt.Sprint(r.GetNode().GetMetadata().AsMap()))
			case r.GetErrorDetail() == nil:
				p.replies.add("ACK " + r.GetVersionInfo())
			default:
				p.replies.add("NACK, keeping " + r.GetVersionInfo() + ": " + r.GetErrorDetail().GetMessage())
			}
			return nil
		},
	}))
	go g.Serve(listener) //nolint:errcheck // it ends with Stop
	t.Cleanup(g.Stop)
	return p
}

// set publishes resources, given in JSON.
func (p *controlPlane) set(t *testing.T, version string, texts ...string) {
	var resources []types.Resource
	for _, text := range texts {
		c := new(rlsconf.RateLimitConfig)
		expect.NoError(t, protojson.Unmarshal([]byte(text), c))
		resources = append(resources, c)
	}
	snapshot, err := cache.NewSnapshot(version, map[resource.Type][]types.Resource{resource.RateLimitConfigType: resources})
	expect.NoError(t, err)
	expect.NoError(t, p.snapshots.SetSnapshot(t.Context(), "node", snapshot))
}

func dailyResource(count int) string {
	return fmt.Sprintf(`{"name": "r", "domain": "d", "descriptors": [{"key": "k", "rate_limit": {"unit": "DAY", "requests_per_unit": %d}}]}`, count)
}

// subscribe runs a client with short waits until the test ends.
func subscribe(t *testing.T, x XDS) (loads, log events) {
	loads, log = make(events, 100), make(events, 100)
	x.NodeID, x.Log = "node", slog.New(slog.NewTextHandler(log, nil))
	x.RetryInterval, x.Backoff = 20*time.Millisecond, Backoff{Initial: 10 * time.Millisecond, Max: 100 * time.Millisecond}
	ended := make(chan error)
	go func() { ended <- x.Run(t.Context(), func(c *config.Config, err error) { loads.add(outcome(c, err)) }) }()
	t.Cleanup(func() { expect.NoError(t, <-ended) })
	return loads, log
}

func TestXDSUpdates(t *testing.T) {
	identity := mutualTLS(t)
	plane := startControlPlane(t, "127.0.0.1:0", identity)
	loads, _ := subscribe(t, XDS{Server: plane.addr, TLS: identity, NodeMetadata: "zone=a,query=x=y", Headers: map[string]string{"X-Tenant": "shop"}})
	expect.Equal(t, "header", plane.streams.next(t), "[shop]")
	expect.Equal(t, "node metadata", plane.streams.next(t), "map[query:x=y zone:a]")

	plane.set(t, "1", dailyResource(1))
	expect.Equal(t, "first load", loads.next(t), "d.k=1/DAY")
	expect.Equal(t, "reply", plane.replies.next(t), "ACK 1")

	plane.set(t, "2", `{"name": "r", "domain": "d", "descriptors": [
		{"key": "a", "value": "b", "descriptors": [{"key": "c", "shadow_mode": true, "quota_mode": true, "metadata": {"plan": "free"},
			"rate_limit": {"unit": "WEEK", "requests_per_unit": 2, "name": "n", "replaces": [{"name": "m"}]}}]},
		{"key": "e", "rate_limit": {"unlimited": true}}]}`)
	expect.Equal(t, "update", loads.next(t), "d.a_b.c=2/WEEK shadow quota name:n replaces:[m] map[plan:free]; d.e=0/UNKNOWN unlimited")
	expect.Equal(t, "reply", plane.replies.next(t), "ACK 2")

	plane.set(t, "3")
	expect.Equal(t, "empty snapshot", loads.next(t), "")
	expect.Equal(t, "reply", plane.replies.next(t), "ACK 3")
}

func TestXDSRefusesAnInvalidVersionOnce(t *testing.T) {
	identity := mutualTLS(t)
	plane := startControlPlane(t, "127.0.0.1:0", identity)
	plane.set(t, "1", dailyResource(1))
	loads, _ := subscribe(t, XDS{Server: plane.addr, TLS: identity})
	expect.Equal(t, "first load", loads.next(t), "d.k=1/DAY")
	expect.Equal(t, "reply", plane.replies.next(t), "ACK 1")

	start := time.Now()
	plane.set(t, "2", dailyResource(2), `{"name": "bad"}`)
	const cause = `resource "bad": the domain is missing or empty`
	expect.Equal(t, "load", loads.next(t), `error: xDS version "2": `+cause)
	for range 2 { // the cache answers a NACK with the same version
		expect.Equal(t, "reply", plane.replies.next(t), "NACK, keeping 1: "+cause)
	}
	expect.Between(t, "time to the second NACK", time.Since(start), repeatedNACKDelay, time.Hour)

	plane.set(t, "3", dailyResource(3))
	expect.Equal(t, "next load", loads.next(t), "d.k=3/DAY")
}

func TestXDSServerRestart(t *testing.T) {
	identity := mutualTLS(t)
	plane := startControlPlane(t, "127.0.0.1:0", identity)
	plane.set(t, "1", dailyResource(1))
	loads, log := subscribe(t, XDS{Server: plane.addr, TLS: identity})
	expect.Equal(t, "first load", loads.next(t), "d.k=1/DAY")

	plane.stop()
	for _, wait := range []string{"10ms", "15ms", "22.5ms"} {
		expectContains(t, log.next(t), "retry_in="+wait)
	}
	expect.Equal(t, "loads during the outage", len(loads), 0)

	plane = startControlPlane(t, plane.addr, identity)
	plane.set(t, "1", dailyResource(2)) // it counts its versions from the start again
	expect.Equal(t, "load after the restart", loads.next(t), "d.k=2/DAY")

	for len(log) > 0 {
		<-log
	}
	plane.stop()
	expectContains(t, log.next(t), "retry_in=10ms")
}

func TestXDSNeedsTrustBothWays(t *testing.T) {
	identity := mutualTLS(t)
	plane := startControlPlane(t, "127.0.0.1:0", identity)
	plane.set(t, "1", dailyResource(1))
	anonymous, distrustful := identity.Clone(), identity.Clone()
	anonymous.Certificates, distrustful.RootCAs = nil, mutualTLS(t).RootCAs
	for cause, settings := range map[string]*tls.Config{"Unavailable": anonymous, "x509": distrustful} {
		loads, log := subscribe(t, XDS{Server: plane.addr, TLS: settings})
		line := log.next(t)
		expectContains(t, line, cause)
		expectContains(t, line, "retry_in=20ms")
		expect.Equal(t, "loads", len(loads), 0)
	}
}

func TestXDSMessageLimit(t *testing.T) {
	identity := mutualTLS(t)
	plane := startControlPlane(t, "127.0.0.1:0", identity)
	plane.set(t, "1", `{"name": "r", "domain": "`+strings.Repeat("d", 2000)+`"}`)
	loads, _ := subscribe(t, XDS{Server: plane.addr, TLS: identity, MaxMessageBytes: 1000})
	expectContains(t, loads.next(t), "XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES")
}

func TestBackoffJitter(t *testing.T) {
	waits := Backoff{Initial: time.Second, Max: time.Second, RandomFactor: 0.5, Jitter: true}.waits()
	seen := map[time.Duration]bool{}
	for range 100 {
		wait := waits.NextBackOff()
		expect.Between(t, "wait", wait, 500*time.Millisecond, 1501*time.Millisecond)
		seen[wait] = true
	}
	expect.Between(t, "different waits", len(seen), 50, 100)
}

func TestXDSSettingsThatCannotWork(t *testing.T) {
	expectContains(t, fmt.Sprint(XDS{}.Run(t.Context(), nil)), "no server address")
	expectContains(t, fmt.Sprint(XDS{Server: "127.0.0.1:0", RetryInterval: -1}.Run(t.Context(), nil)), "negative")
}
