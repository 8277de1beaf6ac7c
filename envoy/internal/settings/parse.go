package settings

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caarlos0/env/v11"
)

// Parse reads an environment. Its error has a line for each variable that is wrong, and holds no password.
func Parse(environment map[string]string) (*Settings, error) {
	s, err := decode(environment)
	if err != nil {
		return nil, cmp.Or(nameMalformed(environment), err)
	}
	// Any other variable that is empty has its default. Here, empty means no directory.
	if directory, isSet := environment["RUNTIME_APPDIRECTORY"]; isSet {
		s.Files.AppDirectory = directory
	}
	errs := []error{s.check(), s.Redis.resolve("REDIS_", "/var/run/nutcracker/ratelimit.sock")}
	if s.UsePerSecond {
		errs = append(errs, s.PerSecondRedis.resolve("REDIS_PERSECOND_", "/var/run/nutcracker/ratelimitpersecond.sock"))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	s.Unused, err = s.findUnused(environment)
	return s, err
}

func decode(environment map[string]string) (*Settings, error) {
	if environment == nil {
		environment = map[string]string{} // or the process's own would be read
	}
	s := new(Settings)
	return s, env.ParseWithOptions(s, env.Options{Environment: environment, FuncMap: map[reflect.Type]env.ParserFunc{
		reflect.TypeFor[int]():               parseInt,
		reflect.TypeFor[map[string]string](): parsePairs,
	}})
}

// nameMalformed decodes each variable by itself, because the decoder's errors name only Go's fields.
func nameMalformed(environment map[string]string) error {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(environment)) {
		_, err := decode(map[string]string{name: environment[name]})
		if malformed, ok := errors.AsType[env.ParseError](err); ok {
			errs = append(errs, fmt.Errorf("%s: %w", name, explain(malformed.Err)))
		}
	}
	return errors.Join(errs...)
}

func explain(err error) error {
	switch bad, ok := errors.AsType[*strconv.NumError](err); {
	case !ok:
		return err
	case bad.Func == "ParseBool":
		return fmt.Errorf("%q is neither true nor false", bad.Num)
	case errors.Is(err, strconv.ErrRange):
		return fmt.Errorf("%s is out of range", bad.Num)
	default:
		return fmt.Errorf("%q is not a valid number", bad.Num)
	}
}

// parseInt also takes Go's forms, such as 0x10 and 1_000.
func parseInt(text string) (any, error) {
	n, err := strconv.ParseInt(text, 0, 0)
	return int(n), err
}

// parsePairs does not quote its text in an error, because a header may hold a token.
func parsePairs(text string) (any, error) {
	pairs := map[string]string{}
	if strings.TrimSpace(text) == "" {
		return pairs, nil
	}
	for pair := range strings.SplitSeq(text, ",") {
		name, value, ok := strings.Cut(pair, ":")
		if !ok {
			return nil, errors.New("it must be name:value pairs, with commas between them")
		}
		pairs[name] = value
	}
	return pairs, nil
}

// check finds the values that are wrong, or known and not supported.
func (s *Settings) check() error {
	var errs []error
	refuse := func(when bool, format string, args ...any) {
		if when {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	refuse(s.Backend != "redis",
		"BACKEND_TYPE=%q is not supported: counts are kept only in Redis; unset it and set REDIS_URL", s.Backend)
	refuse(s.Answers.PerUnitHeaders,
		"LIMIT_PER_UNIT_HEADERS_ENABLED is not supported: unset it; LIMIT_RESPONSE_HEADERS_ENABLED tells clients of the closest limit")
	refuse(s.Answers.RequestHeaders,
		"LIMIT_REQUEST_HEADERS_ENABLED is not supported: unset it; LIMIT_RESPONSE_HEADERS_ENABLED adds the headers to the response")
	refuse(s.UsePerSecond && s.Answers.SpareWhenDenied,
		"REDIS_PERSECOND is not supported with STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT, which needs one Redis to be atomic: unset one of them")

	refuse(s.ConfigType != FromFiles && s.ConfigType != FromXDS,
		"CONFIG_TYPE: %q is neither %s nor %s", s.ConfigType, FromFiles, FromXDS)
	refuse(s.Timeout < time.Millisecond || s.Timeout > time.Hour, "ALLOT_TIMEOUT: %v is not from 1ms to 1h", s.Timeout)
	refuse(s.FleetSize < 1 || s.FleetSize > 1_000_000, "ALLOT_FLEET_SIZE: %d is not from 1 to 1,000,000", s.FleetSize)
	ratio := s.Answers.NearLimitRatio
	isFraction := ratio >= 0 && ratio <= 1
	refuse(!isFraction, "NEAR_LIMIT_RATIO: %v is not from 0 to 1", ratio)
	refuse(s.Tracing.Enabled && s.Tracing.Protocol != "http" && s.Tracing.Protocol != "grpc",
		"TRACING_EXPORTER_PROTOCOL: %q is neither http nor grpc", s.Tracing.Protocol)

	refuse(s.GRPC.MaxConnectionAge < 0, "GRPC_MAX_CONNECTION_AGE: %v is negative", s.GRPC.MaxConnectionAge)
	refuse(s.GRPC.MaxConnectionAgeGrace < 0, "GRPC_MAX_CONNECTION_AGE_GRACE: %v is negative", s.GRPC.MaxConnectionAgeGrace)
	refuse(s.GRPC.UseTLS && (s.GRPC.Cert == "" || s.GRPC.Key == ""),
		"GRPC_SERVER_USE_TLS needs GRPC_SERVER_TLS_CERT and GRPC_SERVER_TLS_KEY")
	refuse(s.GRPC.UseTLS && s.GRPC.ClientSAN != "" && s.GRPC.ClientCA == "",
		"GRPC_CLIENT_TLS_SAN needs GRPC_CLIENT_TLS_CACERT: without it no client is asked for a certificate")
	refuse(s.XDS.UseTLS && (s.XDS.Cert == "") != (s.XDS.Key == ""),
		"CONFIG_GRPC_XDS_CLIENT_TLS_CERT and CONFIG_GRPC_XDS_CLIENT_TLS_KEY must be set together")
	refuse((s.RedisTLS.Cert == "") != (s.RedisTLS.Key == ""),
		"REDIS_TLS_CLIENT_CERT and REDIS_TLS_CLIENT_KEY must be set together")
	return errors.Join(errs...)
}
