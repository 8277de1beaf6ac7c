package main

import (
	"net/http"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

// serviceLinks are what Kubernetes sets for Services named allot and allot-redis.
var serviceLinks = []string{
	"ALLOT_PORT=tcp://127.0.0.1:8471", "ALLOT_PORT_8471_TCP_PORT=8471", "ALLOT_SERVICE_HOST=127.0.0.1", "ALLOT_SERVICE_PORT=8471",
	"ALLOT_REDIS_PORT=tcp://127.0.0.1:6379", "ALLOT_REDIS_SERVICE_HOST=127.0.0.1",
}

func TestServeTakesEveryFlagFromTheEnvironment(t *testing.T) {
	server := redistest.Mini(t)
	server.RequireAuth("right")
	variables := []string{
		"ALLOT_RULES=" + writeFile(t, roomyRules), "ALLOT_LISTEN=127.0.0.1:0", "ALLOT_TRUSTED_PROXIES=192.0.2.1, 192.0.2.2",
		"ALLOT_REDIS=" + server.Addr(), "ALLOT_REDIS_PASSWORD_FILE=" + writeFile(t, "right\n"), "ALLOT_PREFIX=edge",
		"ALLOT_FLEET_SIZE=3", "ALLOT_TIMEOUT=1s", "ALLOT_DRAIN=7ms", "ALLOT_JSON=true",
	}
	s := startServingWith(t, append(variables, serviceLinks...))
	s.expect("/readyz", http.StatusOK)
	s.expect("/check", http.StatusForbidden) // the test is not one of the proxies
	redistest.Await(t, "a key with the prefix", func() bool { return strings.Contains(strings.Join(server.Keys(), " "), "edge:") })
	s.terminate()
	mustContain(t, s.log(), `"for":"7ms"`)
}

func TestNoFlagMeetsAVariableOfKubernetes(t *testing.T) {
	serveCommand().Flags().VisitAll(func(flag *pflag.Flag) {
		if name := variableFor(flag.Name); strings.Contains(name, "_PORT") || strings.Contains(name, "_SERVICE_") {
			t.Errorf("Kubernetes may set %s", name)
		}
	})
}

func TestAFlagWinsOverItsVariable(t *testing.T) {
	t.Setenv("ALLOT_TIMEOUT", "soon")
	t.Setenv("ALLOT_TRUSTED_PROXIES", "192.0.2.1")
	t.Setenv("ALLOT_JSON", "true")
	t.Setenv("ALLOT_FLEET_SIZE", "3")
	t.Setenv("ALLOT_DRAIN", "")
	flags := serveCommand().Flags()
	expect.NoError(t, flags.Parse(strings.Fields("--timeout 1s --trusted-proxies ::1 --json=false")))
	expect.NoError(t, readEnvironment(flags))
	for flag, want := range map[string]string{"timeout": "1s", "trusted-proxies": "[::1]", "json": "false", "fleet-size": "3", "drain": "2s"} {
		expect.Equal(t, flag, flags.Lookup(flag).Value.String(), want)
	}
}

func TestServeNamesABadVariable(t *testing.T) {
	t.Setenv("ALLOT_RULES", writeFile(t, roomyRules))
	t.Setenv("ALLOT_LISTEN", "127.0.0.1:0")
	t.Setenv(redisVariable, redistest.Mini(t).Addr())
	for _, c := range []struct{ variable, value, want string }{
		{"ALLOT_RULES", "missing.yaml", "missing.yaml"},
		{"ALLOT_LISTEN", "8471", "missing port"},
		{"ALLOT_TRUSTED_PROXIES", "10.0.0.0/33", "not an address"},
		{"ALLOT_REDIS", "ftp://:hunter2@a", "URL is not valid"},
		{"ALLOT_REDIS_PASSWORD_FILE", "hunter2", "cannot be read"},
		{"ALLOT_PREFIX", "{a}", "refix"},
		{"ALLOT_FLEET_SIZE", "many", "a whole number"},
		{"ALLOT_FLEET_SIZE", "0", "ize"},
		{"ALLOT_TIMEOUT", "5", "a duration such as 100ms"},
		{"ALLOT_TIMEOUT", "0", "imeout"},
		{"ALLOT_DRAIN", "-1s", "cannot be negative"},
		{"ALLOT_JSON", "yes", "true or false"},
	} {
		t.Run(c.variable, func(t *testing.T) {
			t.Setenv(c.variable, c.value)
			_, stderr := start(t, "serve").end(exitError)
			mustContain(t, stderr, "$"+c.variable, c.want)
			if strings.Count(stderr, "\n") != 1 || strings.Contains(stderr, "hunter2") {
				t.Errorf("got %q; want one line, without the password", stderr)
			}
		})
	}
}
