package server_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/credentials"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

// authority signs certificates.
type authority struct {
	tb   testing.TB
	self tls.Certificate
}

func newAuthority(tb testing.TB) *authority {
	a := &authority{tb: tb}
	a.self = a.sign(&x509.Certificate{Subject: pkix.Name{CommonName: rand.Text()}, IsCA: true, BasicConstraintsValid: true})
	return a
}

// issue returns a certificate for a DNS name or an IP address.
func (a *authority) issue(name string) tls.Certificate {
	if ip := net.ParseIP(name); ip != nil {
		return a.sign(&x509.Certificate{IPAddresses: []net.IP{ip}})
	}
	return a.sign(&x509.Certificate{DNSNames: []string{name}})
}

func (a *authority) sign(template *x509.Certificate) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	expect.NoError(a.tb, err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	signer := a.self
	if template.IsCA {
		signer = tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	expect.NoError(a.tb, err)
	leaf, err := x509.ParseCertificate(der)
	expect.NoError(a.tb, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

// secret returns the files of a Kubernetes TLS Secret.
func (a *authority) secret(c tls.Certificate) map[string]string {
	key, err := x509.MarshalPKCS8PrivateKey(c.PrivateKey)
	expect.NoError(a.tb, err)
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return map[string]string{
		"tls.crt": encode("CERTIFICATE", c.Leaf.Raw), "tls.key": encode("PRIVATE KEY", key), "ca.crt": encode("CERTIFICATE", a.self.Leaf.Raw),
	}
}

// mounted returns a directory with a Secret for a name.
func (a *authority) mounted(name string) string {
	dir := a.tb.TempDir()
	mount(a.tb, dir, a.secret(a.issue(name)))
	return dir
}

// peer is the settings of a client or a server that trusts only the authority.
func (a *authority) peer(own ...tls.Certificate) credentials.TransportCredentials {
	pool := x509.NewCertPool()
	pool.AddCert(a.self.Leaf)
	return credentials.NewTLS(&tls.Config{Certificates: own, RootCAs: pool, ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert})
}

func TestClientCertificatesAndRotation(t *testing.T) {
	t.Parallel()
	first, second := newAuthority(t), newAuthority(t)
	certs := first.mounted("127.0.0.1")
	s := start(t, withRules(t, rulesOf(100))+fmt.Sprintf(`REDIS_URL=%s GRPC_SERVER_USE_TLS=true GRPC_CLIENT_TLS_SAN=envoy
		GRPC_SERVER_TLS_CERT=%[2]s/tls.crt GRPC_SERVER_TLS_KEY=%[2]s/tls.key GRPC_CLIENT_TLS_CACERT=%[2]s/ca.crt`, redistest.Start(t).Addr, certs))
	admits := func(client credentials.TransportCredentials) bool {
		_, err := ask(t, s.dialWith(client), request("user", "ann"))
		return err == nil
	}
	expect.Equal(t, "Envoy", admits(first.peer(first.issue("envoy"))), true)
	expect.Equal(t, "another name", admits(first.peer(first.issue("other"))), false)
	expect.Equal(t, "another authority", admits(first.peer(second.issue("envoy"))), false)
	expect.Equal(t, "no certificate", admits(first.peer()), false)

	rotated := second.secret(second.issue("127.0.0.1"))
	mount(t, certs, rotated)
	expect.Equal(t, "the new authority", admits(second.peer(second.issue("envoy"))), true)
	expect.Equal(t, "the old authority", admits(second.peer(first.issue("envoy"))), false)

	rotated["tls.key"] = "half written"
	mount(t, certs, rotated)
	for range 2 {
		expect.Equal(t, "with damaged files", admits(second.peer(second.issue("envoy"))), true)
	}
	expect.Equal(t, "warnings", strings.Count(s.log.String(), "keeping the last good certificate"), 1)
}

func TestTheXDSServerIsVerifiedByTheCurrentFiles(t *testing.T) {
	t.Parallel()
	old, ca := newAuthority(t), newAuthority(t)
	addr, publish := controlPlane(t, ca.peer(ca.issue("gateway.example")))
	publish(2)
	certs := old.mounted("ratelimit")
	variables := fmt.Sprintf(`REDIS_URL=redis://%s CONFIG_TYPE=GRPC_XDS_SOTW FORCE_START_WITHOUT_INITIAL_CONFIG=true
		CONFIG_GRPC_XDS_SERVER_URL=%s CONFIG_GRPC_XDS_NODE_ID=envoy-ratelimit CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL=20ms
		CONFIG_GRPC_XDS_SERVER_USE_TLS=true CONFIG_GRPC_XDS_SERVER_TLS_CACERT=%[3]s/ca.crt
		CONFIG_GRPC_XDS_CLIENT_TLS_CERT=%[3]s/tls.crt CONFIG_GRPC_XDS_CLIENT_TLS_KEY=%[3]s/tls.key`, redistest.Start(t).Addr, addr, certs)
	s := start(t, variables+" CONFIG_GRPC_XDS_SERVER_TLS_SAN=gateway.example")
	s.awaitLog("unknown authority")
	mount(t, certs, ca.secret(ca.issue("ratelimit")))
	redistest.Await(t, "the rules", func() bool { return strings.Contains(s.rules(), "shop.user") })

	start(t, variables).awaitLog("cannot validate certificate for 127.0.0.1")
	start(t, variables+" CONFIG_GRPC_XDS_SERVER_TLS_SAN=other.example").awaitLog("not other.example")
}

func TestRedisOverTLS(t *testing.T) {
	t.Parallel()
	ca := newAuthority(t)
	certs := ca.mounted("redis.example")
	redis, addr, _ := redistest.StartTLS(t)
	if redis.Old() {
		t.Skip("Redis 6 cannot change its certificate and key in one step")
	}
	redis.Do("config", "set", "tls-cert-file", certs+"/tls.crt", "tls-key-file", certs+"/tls.key", "tls-ca-cert-file", certs+"/ca.crt")

	variables := withRules(t, rulesOf(2)) + fmt.Sprintf(`REDIS_URL=%s REDIS_TLS=true
		REDIS_TLS_CLIENT_CERT=%[2]s/tls.crt REDIS_TLS_CLIENT_KEY=%[2]s/tls.key REDIS_TLS_CACERT=%[2]s/ca.crt `, addr, certs)
	const anyName = " REDIS_TLS_SKIP_HOSTNAME_VERIFICATION=true "
	_, err := tryStart(t, variables)
	expectText(t, fmt.Sprint(err), "cannot validate certificate for 127.0.0.1", "REDIS_TLS_SKIP_HOSTNAME_VERIFICATION")
	_, err = tryStart(t, variables+anyName+"REDIS_TLS_CACERT="+newAuthority(t).mounted("x")+"/ca.crt")
	expectText(t, fmt.Sprint(err), "unknown authority")
	expectSharedLimit(t, variables+anyName)
}
