package settings

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Redis is how to reach one Redis: a server, a Sentinel's primary or a Cluster.
type Redis struct {
	Type         RedisType     `env:"TYPE" envDefault:"SINGLE"`
	Network      string        `env:"SOCKET_TYPE" envDefault:"unix"`
	URL          string        `env:"URL"` // it may hold a password
	Auth         Login         `env:"AUTH"`
	SentinelAuth Login         `env:"SENTINEL_AUTH"`
	UseTLS       bool          `env:"TLS"`
	PoolSize     int           `env:"POOL_SIZE" envDefault:"10"`
	DialTimeout  time.Duration `env:"TIMEOUT" envDefault:"10s"`

	// These come from the URL, which also completes the fields above.
	Addrs   []string // of the server, the Sentinels or some nodes
	Primary string   // the name that the Sentinels know
	DB      int

	// Variables is how the names of its variables start, for messages.
	Variables string
}

// RedisType is a way to run Redis.
type RedisType string

// The values of REDIS_TYPE.
const (
	Single   RedisType = "single"
	Sentinel RedisType = "sentinel"
	Cluster  RedisType = "cluster"
)

// UnmarshalText implements [encoding.TextUnmarshaler].
func (t *RedisType) UnmarshalText(text []byte) error {
	*t = RedisType(strings.ToLower(string(text)))
	if *t != Single && *t != Sentinel && *t != Cluster {
		return fmt.Errorf("%q is not single, sentinel or cluster", text)
	}
	return nil
}

// Login is read from "password" or "user:password".
type Login struct{ User, Password string }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (l *Login) UnmarshalText(text []byte) error {
	*l = Login{Password: string(text)}
	if user, password, hasUser := strings.Cut(string(text), ":"); hasUser {
		*l = Login{user, password}
	}
	return nil
}

// resolve checks the variables and takes the URL apart.
func (r *Redis) resolve(variables, defaultURL string) error {
	r.Variables, r.URL = variables, cmp.Or(r.URL, defaultURL)
	if r.PoolSize < 1 || r.PoolSize > maxPoolSize {
		return fmt.Errorf("%sPOOL_SIZE: %d is not from 1 to %d", variables, r.PoolSize, maxPoolSize)
	}
	if r.DialTimeout < 0 {
		return fmt.Errorf("%sTIMEOUT: %v is negative", variables, r.DialTimeout)
	}
	if r.Type != Single || strings.Contains(r.URL, "://") && r.Network == "unix" {
		r.Network = "tcp"
	}
	if !slices.Contains([]string{"unix", "tcp", "tcp4", "tcp6"}, r.Network) {
		return fmt.Errorf("%sSOCKET_TYPE: %q is neither tcp nor unix", variables, r.Network)
	}
	if err := r.readURL(); err != nil {
		return fmt.Errorf("%sURL: %w", variables, err)
	}
	return nil
}

const maxPoolSize = 100_000

// readURL quotes nothing of the URL in an error: in a malformed one, any part may be of the password.
func (r *Redis) readURL() error {
	if r.Network == "unix" {
		if isHostPort(r.URL) {
			return fmt.Errorf("it is a host and port, so set %sSOCKET_TYPE=tcp", r.Variables)
		}
		r.Addrs = []string{r.URL}
		return nil
	}
	servers, login := []string{r.URL}, &r.Auth
	switch r.Type {
	case Cluster:
		servers = strings.Split(r.URL, ",")
	case Sentinel:
		primary, sentinels, ok := strings.Cut(r.URL, ",")
		if !ok || primary == "" || strings.Contains(primary, "://") {
			return errors.New("it must be the primary's name and then the Sentinels, as in mymaster,host1:26379,host2:26379")
		}
		r.Primary, servers, login = primary, strings.Split(sentinels, ","), &r.SentinelAuth
	}
	for _, server := range servers {
		if err := r.addServer(strings.TrimSpace(server), login); err != nil {
			return err
		}
	}
	if r.Type == Cluster && r.DB != 0 {
		return errors.New("a Cluster has only database 0")
	}
	return nil
}

// addServer takes host:port or a URL. A URL's user and password fill what is empty in login.
func (r *Redis) addServer(server string, login *Login) error {
	if isHostPort(server) {
		r.Addrs = append(r.Addrs, server)
		return nil
	}
	u, err := url.Parse(server)
	if err != nil || u.Scheme != "redis" && u.Scheme != "rediss" || u.Hostname() == "" || u.Fragment != "" {
		return fmt.Errorf("with %sTYPE=%s, a server must be host:port or redis://[user:password@]host[:port][/db]", r.Variables, r.Type)
	}
	query := u.Query()
	for name := range query {
		if name != "username" && name != "password" && name != "db" {
			return errors.New("its query may have only username, password and db")
		}
	}
	if db := cmp.Or(strings.TrimPrefix(u.Path, "/"), query.Get("db")); db != "" {
		if r.DB, err = strconv.Atoi(db); err != nil || r.DB < 0 {
			return errors.New("its database is not a number from 0 up")
		}
	}
	password, _ := u.User.Password()
	login.User = cmp.Or(login.User, u.User.Username(), query.Get("username"))
	login.Password = cmp.Or(login.Password, password, query.Get("password"))
	r.UseTLS = r.UseTLS || u.Scheme == "rediss"
	r.Addrs = append(r.Addrs, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "6379")))
	return nil
}

func isHostPort(text string) bool {
	host, port, err := net.SplitHostPort(text)
	if err != nil || strings.ContainsAny(host, "/@,") {
		return false
	}
	_, err = strconv.ParseUint(port, 10, 16)
	return err == nil
}
