package server

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"os"

	"github.com/allot/allot/envoy/internal/settings"
)

// serverTLS returns the gRPC port's settings. Each handshake uses the files as they are then.
func serverTLS(set *settings.GRPC, log *slog.Logger) (*tls.Config, error) {
	paths := []string{set.Cert, set.Key}
	if set.ClientCA != "" {
		paths = append(paths, set.ClientCA)
	}
	config, err := newReloader(log, paths, func(files [][]byte) (*tls.Config, error) {
		pair, err := tls.X509KeyPair(files[0], files[1])
		config := &tls.Config{Certificates: []tls.Certificate{pair}}
		if err != nil || set.ClientCA == "" {
			return config, err
		}
		// Not with the system's roots, or anyone with a public certificate could call.
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
		if set.ClientSAN != "" {
			config.VerifyConnection = func(state tls.ConnectionState) error {
				return state.PeerCertificates[0].VerifyHostname(set.ClientSAN)
			}
		}
		return config, addRoots(config.ClientCAs, files[2])
	})
	if err != nil {
		return nil, err
	}
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return config.current(), nil }}, nil
}

// clientTLS returns settings that trust the system's roots and those in caFile, and show a certificate as
// its files are at each handshake. Any path may be empty.
func clientTLS(certFile, keyFile, caFile string, log *slog.Logger) (*tls.Config, error) {
	config := new(tls.Config)
	if caFile != "" {
		pem, err := os.ReadFile(caFile)
		if err != nil {
			return nil, err
		}
		if config.RootCAs, err = x509.SystemCertPool(); err != nil {
			config.RootCAs = x509.NewCertPool()
		}
		if err := addRoots(config.RootCAs, pem); err != nil {
			return nil, err
		}
	}
	if certFile != "" {
		pair, err := newReloader(log, []string{certFile, keyFile}, func(files [][]byte) (*tls.Certificate, error) {
			pair, err := tls.X509KeyPair(files[0], files[1])
			return &pair, err
		})
		if err != nil {
			return nil, err
		}
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair.current(), nil }
	}
	return config, nil
}

func addRoots(pool *x509.CertPool, pem []byte) error {
	if !pool.AppendCertsFromPEM(pem) {
		return errors.New("the CA file holds no PEM certificate")
	}
	return nil
}

// acceptAnyHostname has a client check who signed the server's certificate, and not whom it names.
func acceptAnyHostname(config *tls.Config) {
	config.InsecureSkipVerify = true // VerifyConnection takes its place
	config.VerifyConnection = func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
		for _, intermediate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(intermediate)
		}
		if _, err := state.PeerCertificates[0].Verify(options); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		return nil
	}
}
