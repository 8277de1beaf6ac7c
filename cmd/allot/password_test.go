package main

import (
	"testing"

	"github.com/allot/allot/internal/testing/redistest"
)

func TestCommandsTakeAPasswordFile(t *testing.T) {
	t.Parallel()
	flags := []string{"--redis", redistest.Start(t, "--requirepass", "right").Addr, "--redis-password-file", writeFile(t, "right\r\n")}
	for _, line := range []string{"inspect api key --limit 5/s", "load --nodes 1 --duration 100ms --timeout 5s"} {
		_, stderr := start(t, line, flags[:2]...).end(exitError)
		mustContain(t, stderr, "NOAUTH")
	}
	start(t, "inspect api key --limit 5/s", flags...).end(0)
	start(t, "load --nodes 1 --duration 100ms --timeout 5s", flags...).end(0)
}

func TestAPasswordFileNeedsARedis(t *testing.T) {
	t.Setenv(redisVariable, "")
	for _, line := range []string{"serve --rules rules.yaml", "load", "demo"} {
		_, stderr := start(t, line, "--redis-password-file", writeFile(t, "right")).end(exitError)
		mustContain(t, stderr, "--redis-password-file needs --redis")
	}
}
