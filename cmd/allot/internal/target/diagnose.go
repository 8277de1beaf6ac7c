package target

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/redact"
)

// lookTimeout bounds each further look at a server that has failed.
const lookTimeout = time.Second

// ErrMisconfigured means that waiting will not help: a setting is wrong, here or in Redis.
var ErrMisconfigured = errors.New("a Redis setting is wrong")

// misconfigurations are known by their words, since servers and go-redis wrap them in many
// ways. Any other error may pass by itself, and so counts as an outage.
var misconfigurations = []struct {
	setting string
	signs   []string
}{
	{"the user and password", []string{"NOAUTH", "WRONGPASS", "invalid password", "without any password configured", "DENIED Redis"}},
	{"the ACL", []string{"NOPERM", "ACL failure", "user executing the script"}},
	{"TLS", []string{"x509: ", "tls: "}},
	{"the database number", []string{"DB index", "SELECT is not allowed"}},
	{"the kind of server", []string{"needs a cluster client", "cluster support disabled", "unknown command", "gets sums wrong"}},
	{"master_name", []string{"redis: nil"}}, // a Sentinel's answer for a name that it does not know
}

// Diagnose takes the failure of a Ping of the Redis at rawURL. If a setting is at fault it
// returns [ErrMisconfigured], with the cause. In an outage it returns the failure.
func Diagnose(ctx context.Context, rawURL string, failure error) error {
	if err := recognize(failure); err != nil {
		return err
	}
	if err := recognize(connectOnce(ctx, rawURL)); err != nil {
		return err
	}
	u, _, err := parse(rawURL)
	if err != nil {
		return failure
	}

	// If only one side uses TLS, the server hangs up or says nothing, as in an outage.
	// Only trying the other way tells them apart.
	addr := net.JoinHostPort(cmp.Or(u.Hostname(), "localhost"), cmp.Or(u.Port(), "6379"))
	switch {
	case u.Scheme == "redis" && look(ctx, addr, speaksTLS):
		return fmt.Errorf("%w: %s expects TLS, so start its URL with rediss", ErrMisconfigured, addr)
	case u.Scheme == "rediss" && look(ctx, addr, speaksPlainly):
		return fmt.Errorf("%w: %s does not use TLS, so start its URL with redis, not rediss", ErrMisconfigured, addr)
	}
	return failure
}

// recognize returns an error if failure is a known misconfiguration, and otherwise nil.
func recognize(failure error) error {
	if failure == nil {
		return nil
	}
	text := redact.Error(failure).Error()
	says := func(sign string) bool { return strings.Contains(text, sign) }
	for _, m := range misconfigurations {
		if slices.ContainsFunc(m.signs, says) {
			return fmt.Errorf("%w; check %s: %s", ErrMisconfigured, m.setting, strings.TrimPrefix(text, "allot: Redis is unavailable: "))
		}
	}
	return nil
}

// connectOnce returns why no connection to Redis can be made. A client that retries a bad
// certificate, or a Sentinel's refusal, runs out of time before it says so.
func connectOnce(ctx context.Context, rawURL string) error {
	client, err := Client(withParameter(withParameter(rawURL, "max_retries", "-1"), "dialer_retries", "1"))
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	err = client.Ping(ctx).Err()
	if err == nil || strings.Contains(err.Error(), "sentinels") {
		return err
	}
	if _, answered := errors.AsType[redis.Error](err); answered {
		return nil // it may well refuse: this client has no password file, and allot needs no PING
	}
	return err
}

// look applies a test to a new connection. No test sends a password.
func look(ctx context.Context, addr string, test func(net.Conn) bool) bool {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return false
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() }) // which also ends a test that hangs
	return test(conn)
}

// speaksTLS reports whether the server shows a certificate, whatever that is worth.
func speaksTLS(conn net.Conn) bool {
	host, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
	err := tls.Client(conn, &tls.Config{ServerName: host}).Handshake()
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	return err == nil || unverified
}

// speaksPlainly reports whether the server answers a command without TLS.
func speaksPlainly(conn net.Conn) bool {
	if _, err := io.WriteString(conn, "PING\r\n"); err != nil {
		return false
	}
	reply, _, _ := bufio.NewReader(conn).ReadLine() // it is empty after an error
	word, _, _ := strings.Cut(string(reply), " ")
	return slices.Contains([]string{"+PONG", "-NOAUTH", "-NOPERM"}, word)
}
