package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"net/url"
	"path"
	"time"

	"github.com/allot/allot/envoy/internal/settings"
)

// serverTLS returns the gRPC port's settings. Each handshake uses the files as they are then.
func serverTLS(set *settings.GRPC, log *slog.Logger) (*tls.Config, error) {
	config, err := newReloader(log, tlsPaths{set.Cert, set.Key, set.ClientCA}, func(files tlsFiles) (*tls.Config, error) {
		pair, err := tls.X509KeyPair([]byte(files.cert), []byte(files.key))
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
		return config, addRoots(config.ClientCAs, files.ca)
	})
	if err != nil {
		return nil, err
	}
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return config.current(), nil }}, nil
}

// clientTLS returns settings that show a certificate, and trust the system's roots and those in caFile.
// The certificate and the CA are each optional.
func clientTLS(certFile, keyFile, caFile string, log *slog.Logger) (*reloader, error) {
	return newReloader(log, tlsPaths{certFile, keyFile, caFile}, func(files tlsFiles) (_ *tls.Config, err error) {
		config := new(tls.Config)
		if certFile != "" {
			pair, err := tls.X509KeyPair([]byte(files.cert), []byte(files.key))
			if err != nil {
				return nil, err
			}
			config.Certificates = []tls.Certificate{pair}
		}
		if caFile == "" {
			return config, nil
		}
		if config.RootCAs, err = x509.SystemCertPool(); err != nil {
			config.RootCAs = x509.NewCertPool()
		}
		return config, addRoots(config.RootCAs, files.ca)
	})
}

func addRoots(pool *x509.CertPool, pem string) error {
	if !pool.AppendCertsFromPEM([]byte(pem)) {
		return errors.New("the CA file holds no PEM certificate")
	}
	return nil
}

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// redisTLS returns a dialer that uses the files as they are at each connection.
func redisTLS(set *settings.RedisTLS, timeout time.Duration, log *slog.Logger) (dialFunc, error) {
	files, err := clientTLS(set.Cert, set.Key, set.ServerCA, log)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		config := files.current().Clone()
		if set.AnyHostname {
			config.InsecureSkipVerify = true // VerifyConnection takes its place
			config.VerifyConnection = func(state tls.ConnectionState) error { return verifyChain(state, config.RootCAs) }
		}
		dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: timeout}, Config: config}
		return dialer.DialContext(ctx, network, addr)
	}, nil
}

// xdsTLS returns settings that use the files as they are at each connection. A client's tls.Config has no
// callback for its roots, so this one verifies the server itself.
func xdsTLS(set *settings.XDS, log *slog.Logger) (*tls.Config, error) {
	files, err := clientTLS(set.Cert, set.Key, set.ServerCA, log)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		ServerName: set.ServerSAN,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			if own := files.current().Certificates; len(own) > 0 {
				return &own[0], nil
			}
			return new(tls.Certificate), nil
		},
		InsecureSkipVerify: true, // VerifyConnection takes its place
		VerifyConnection: func(state tls.ConnectionState) error {
			if err := verifyChain(state, files.current().RootCAs); err != nil {
				return err
			}
			// The state has no name if the server was dialled by its IP address.
			return state.PeerCertificates[0].VerifyHostname(cmp.Or(set.ServerSAN, state.ServerName, hostOf(set.Server)))
		},
	}, nil
}

// hostOf takes a gRPC target, such as 10.0.0.1:18001 or dns:///10.0.0.1.
func hostOf(target string) string {
	endpoint := url.URL{Host: path.Base(target)}
	return endpoint.Hostname()
}

// verifyChain checks who signed a server's certificate, and not whom it names.
func verifyChain(state tls.ConnectionState, roots *x509.CertPool) error {
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, intermediate := range state.PeerCertificates[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	if _, err := state.PeerCertificates[0].Verify(options); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
	}
	return nil
}
