package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// StartTLS starts a server that also listens with TLS at addr, and returns the
// settings that it accepts there. Both sides show one new, self-signed certificate.
// It skips the test if the server was built without TLS.
func StartTLS(tb testing.TB) (s *Server, addr string, config *tls.Config) {
	tb.Helper()
	s = Start(tb)
	check := func(err error) {
		tb.Helper()
		if err != nil {
			tb.Fatalf("redistest: %v", err)
		}
	}
	client := s.Client(tb)
	defer client.Close()
	settings, err := client.ConfigGet(tb.Context(), "tls-port").Result()
	if check(err); len(settings) == 0 {
		tb.Skip("the server was built without TLS")
	}

	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(err)
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true,
	}
	template.Subject.CommonName = "redistest"
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	check(err)
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...)
	file := filepath.Join(tb.TempDir(), "identity.pem")
	check(os.WriteFile(file, both, 0o600))

	addr = nextAddr()
	_, port, _ := strings.Cut(addr, ":")
	s.command.Args = []string{"--tls-port", port, "--tls-cert-file", file, "--tls-key-file", file, "--tls-ca-cert-file", file}
	s.Restart()

	identity, err := tls.X509KeyPair(both, both)
	check(err)
	roots := x509.NewCertPool()
	roots.AddCert(identity.Leaf)
	return s, addr, &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{identity}}
}
