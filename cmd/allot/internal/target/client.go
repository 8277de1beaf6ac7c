package target

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// URLForm is how errors describe a URL. It holds no real password.
const URLForm = "redis://[user:password@]host:port[/db]"

// errBadURL stands in for the parsers' own errors, which quote their input.
var errBadURL = errors.New("the Redis URL is not valid: want " + URLForm + ", " +
	"rediss://... or host:port, with any of / ? # % in the password percent-encoded")

// Options returns client options for the URL or bare host:port of one server.
func Options(rawURL string) (*redis.Options, error) {
	u, topology, err := parse(rawURL)
	if err != nil {
		return nil, err
	}
	if topology != "" {
		return nil, errors.New("this command needs one Redis server, not a cluster or Sentinel")
	}
	passwordFile := takePasswordFile(u)
	options, err := redis.ParseURL(u.String())
	if err != nil {
		return nil, errBadURL
	}
	if options.CredentialsProvider, err = credentialsFrom(passwordFile, options.Username, options.Password); err != nil {
		return nil, err
	}
	return options, nil
}

// Client returns a client for one server, for redis+cluster://host:port?addr=host:port,
// or for redis+sentinel://host:port?master_name=NAME. With rediss it uses TLS. It does
// not connect.
func Client(rawURL string) (redis.UniversalClient, error) {
	u, topology, err := parse(rawURL)
	if err != nil {
		return nil, err
	}
	passwordFile := takePasswordFile(u)
	switch topology {
	case "cluster":
		options, err := redis.ParseClusterURL(u.String())
		if err != nil {
			return nil, errBadURL
		}
		if options.CredentialsProvider, err = credentialsFrom(passwordFile, options.Username, options.Password); err != nil {
			return nil, err
		}
		options.ContextTimeoutEnabled = true
		return redis.NewClusterClient(options), nil
	case "sentinel":
		options, err := redis.ParseFailoverURL(u.String())
		if err != nil {
			return nil, errBadURL
		}
		if err := checkSentinel(options); err != nil {
			return nil, err
		}
		if options.CredentialsProvider, err = credentialsFrom(passwordFile, options.Username, options.Password); err != nil {
			return nil, err
		}
		options.ContextTimeoutEnabled = true
		return redis.NewFailoverClient(options), nil
	}
	options, err := Options(rawURL)
	if err != nil {
		return nil, err
	}
	options.ContextTimeoutEnabled = true
	return redis.NewClient(options), nil
}

// parse takes the topology out of a URL's scheme.
func parse(rawURL string) (u *url.URL, topology string, err error) {
	if !strings.Contains(rawURL, "://") {
		rawURL = "redis://" + rawURL
	}
	// In redis://:12#34@host, an unescaped password passes for port 12.
	if u, err = url.Parse(rawURL); err != nil || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return nil, "", errBadURL
	}
	if u.Scheme, topology, _ = strings.Cut(u.Scheme, "+"); topology != "" && topology != "cluster" && topology != "sentinel" {
		return nil, "", errBadURL
	}
	return u, topology, checkSizes(u.Query())
}

// checkSentinel refuses the options that send commands to replicas, which cannot record usage.
func checkSentinel(options *redis.FailoverOptions) error {
	const needsPrimary = "allot writes to the primary, and reads only there; remove %s from the Redis URL"
	switch {
	case options.MasterName == "":
		return errors.New("a Sentinel URL needs ?master_name=NAME")
	case options.RouteRandomly:
		return fmt.Errorf(needsPrimary, "route_randomly")
	case options.RouteByLatency:
		return fmt.Errorf(needsPrimary, "route_by_latency")
	case options.ReplicaOnly:
		return fmt.Errorf(needsPrimary, "replica_only")
	}
	return nil
}

// checkSizes refuses pools and buffers so large that go-redis would panic on making them.
func checkSizes(query url.Values) error {
	const maxSize = 1 << 26
	for name, values := range query {
		if !strings.HasSuffix(name, "_size") && !strings.HasSuffix(name, "_conns") {
			continue
		}
		for _, value := range values {
			size, err := strconv.Atoi(value)
			if err == nil && (size > maxSize || size < -maxSize) {
				return fmt.Errorf("%s in the Redis URL is out of range; want at most %d", name, maxSize)
			}
		}
	}
	return nil
}
