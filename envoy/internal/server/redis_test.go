package server_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

// expectSharedLimit checks that two replicas count their first requests together, against a limit of 2.
func expectSharedLimit(t *testing.T, variables string) {
	t.Helper()
	a, b := start(t, variables).dial(), start(t, variables).dial()
	for user := range 8 { // enough for every primary of a cluster
		name := fmt.Sprint("user", user)
		expect.Equal(t, name, verdicts(t, a, name, 2)+verdicts(t, b, name, 1), "++-")
	}
}

func expectRefusal(t *testing.T, variables string, wanted ...string) {
	t.Helper()
	s, err := tryStart(t, variables)
	expectText(t, fmt.Sprint(err), wanted...)
	expect.Equal(t, "a password is shown", strings.Contains(fmt.Sprint(err, s.log), "secret"), false)
}

func TestRedisWithUsers(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redis.Do("acl", "setuser", "team", "on", ">secret", "~team_*", "allchannels", "+@all")
	redis.Do("acl", "setuser", "reader", "on", ">secret", "~*", "+@all", "-time")
	redis.Do("config", "set", "requirepass", "secret")
	variables := withRules(t, rulesOf(2)) + "LOG_LEVEL=debug REDIS_URL=" + redis.Addr

	expectSharedLimit(t, variables+" REDIS_AUTH=secret")
	expectSharedLimit(t, variables+" REDIS_AUTH=team:secret CACHE_KEY_PREFIX=team_{1}")
	expectSharedLimit(t, variables+" REDIS_URL=redis://:secret@"+redis.Addr+"/3")
	expectRefusal(t, variables, "check REDIS_AUTH")
	expectRefusal(t, variables+" REDIS_URL=redis://team:secret2@"+redis.Addr, "WRONGPASS", "check REDIS_AUTH")
	expectRefusal(t, variables+" REDIS_AUTH=team:secret", "ACL", "allot-envoy:*")
	expectRefusal(t, variables+" REDIS_AUTH=reader:secret", "minimal ACL")
	expectRefusal(t, variables+" REDIS_AUTH=secret REDIS_TYPE=cluster", "set REDIS_TYPE=single")
}

func TestRedisOnAUnixSocket(t *testing.T) {
	t.Parallel()
	socket := socketPath(t)
	redistest.Start(t, "--unixsocket", socket)
	expectSharedLimit(t, withRules(t, rulesOf(2))+"REDIS_SOCKET_TYPE=unix REDIS_URL="+socket)
}

// socketPath is short, as that of a Unix socket must be.
func socketPath(t *testing.T) string {
	dir, err := os.MkdirTemp("", "allot")
	expect.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "socket")
}

func TestRedisThatCannotRunScripts(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--rename-command", "eval", "", "--rename-command", "evalsha", "")
	expectRefusal(t, withRules(t, rulesOf(2))+"REDIS_URL="+redis.Addr, "cannot run the scripts")
}

func TestAProxyThatHangsUp(t *testing.T) {
	t.Parallel()
	proxy, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	defer proxy.Close()
	go func() {
		for conn, err := proxy.Accept(); err == nil; conn, err = proxy.Accept() {
			go func() {
				_, _ = conn.Read(make([]byte, 1024))
				_ = conn.Close()
			}()
		}
	}()
	s := start(t, withRules(t, rulesOf(2))+"REDIS_URL="+proxy.Addr().String())
	expectText(t, s.log.String(), "twemproxy")
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	redistest.StartReplica(t, primary)
	sentinel := redistest.StartSentinel(t, "main", primary)
	sentinel.Do("acl", "setuser", "default", "resetpass", ">secret")
	variables := withRules(t, rulesOf(2)) + "REDIS_TYPE=sentinel REDIS_URL=main," + sentinel.Addr

	expectSharedLimit(t, variables+" REDIS_SENTINEL_AUTH=secret")
	expectRefusal(t, variables+" REDIS_SENTINEL_AUTH=secret2", "REDIS_SENTINEL_AUTH")
	expectRefusal(t, variables+" REDIS_TYPE=single REDIS_AUTH=secret REDIS_URL="+sentinel.Addr, "a Sentinel")
}

func TestCluster(t *testing.T) {
	t.Parallel()
	nodes := redistest.StartCluster(t).Addrs()
	rules := withRules(t, rulesOf(2))
	expectSharedLimit(t, rules+"REDIS_TYPE=cluster REDIS_URL="+strings.Join(nodes, ","))
	for _, node := range nodes {
		expectRefusal(t, rules+"REDIS_URL="+node, "set REDIS_TYPE=cluster")
	}
}

func TestLimitsPerSecondHaveTheirOwnRedis(t *testing.T) {
	t.Parallel()
	main, perSecond := redistest.Start(t), redistest.Start(t)
	s := start(t, withRules(t, rulesOf(2))+fmt.Sprintf(
		"REDIS_URL=%s REDIS_PERSECOND=true REDIS_PERSECOND_SOCKET_TYPE=tcp REDIS_PERSECOND_URL=%s", main.Addr, perSecond.Addr))
	conn := s.dial()
	redistest.Await(t, "a count of this second", func() bool {
		_, err := ask(t, conn, request("burst", "ann"))
		expect.NoError(t, err)
		return strings.Contains(perSecond.Do("keys", "*burst*"), "ann")
	})
	verdicts(t, conn, "bob", 1)
	expectText(t, main.Do("keys", "*"), "bob")
	expect.Equal(t, "a count is in the wrong Redis", strings.Contains(main.Do("keys", "*"), "ann") || strings.Contains(perSecond.Do("keys", "*"), "bob"), false)
}

func TestItStartsAndAnswersWhileRedisIsAway(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redis.Kill()
	variables := withRules(t, rulesOf(4)) + "ALLOT_FLEET_SIZE=2 REDIS_URL=" + redis.Addr
	s := start(t, variables)
	expect.Equal(t, "health", s.health(), "200 OK")
	expect.Equal(t, "half of the limit", verdicts(t, s.dial(), "ann", 3), "++-")
	expectText(t, s.log.String(), "starting without Redis", redis.Addr)
}

func TestHealthCanFollowRedis(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	s := start(t, withRules(t, rulesOf(4))+"REDIS_HEALTH_CHECK_ACTIVE_CONNECTION=true REDIS_URL="+redis.Addr)
	expect.Equal(t, "health", s.health(), "200 OK")
	redis.Kill()
	redistest.Await(t, "health to fail", func() bool { return s.health() == "500 Redis is away\n" })
	redis.Restart()
	redistest.Await(t, "health to return", func() bool { return s.health() == "200 OK" })
}

func TestAPasswordThatAnOutageHidIsLogged(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--requirepass", "secret")
	redis.Kill()
	s := start(t, withRules(t, rulesOf(4))+"REDIS_URL="+redis.Addr)
	redis.Restart()
	s.awaitLog("check REDIS_AUTH")
}
