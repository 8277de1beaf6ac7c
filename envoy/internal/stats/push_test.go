package stats

import (
	"errors"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/expect"
)

// exportTo exports to a test's own listener. Flushes come only from Close, or from the test.
func exportTo(t *testing.T, address net.Addr, variables ...string) exported {
	host, port, err := net.SplitHostPort(address.String())
	expect.NoError(t, err)
	return export(t, append([]string{"STATSD_HOST=" + host, "STATSD_PORT=" + port, "STATS_FLUSH_INTERVAL=1h"}, variables...)...)
}

func listenTCP(t *testing.T, address string) *net.TCPListener {
	listener, err := net.Listen("tcp", address)
	expect.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener.(*net.TCPListener)
}

// readFlush returns all that the next connection brings.
func readFlush(t *testing.T, listener *net.TCPListener) string {
	expect.NoError(t, listener.SetDeadline(time.Now().Add(10*time.Second)))
	conn, err := listener.Accept()
	expect.NoError(t, err)
	defer conn.Close()
	text, err := io.ReadAll(conn)
	expect.NoError(t, err)
	return string(text)
}

func listenUDP(t *testing.T) net.PacketConn {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	expect.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// readDatagrams returns those that have been sent, and checks that each is small and has whole lines.
func readDatagrams(t *testing.T, conn net.PacketConn) string {
	var text strings.Builder
	for buffer := make([]byte, 64<<10); ; {
		expect.NoError(t, conn.SetReadDeadline(time.Now().Add(200*time.Millisecond)))
		n, _, err := conn.ReadFrom(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return text.String()
		}
		expect.NoError(t, err)
		expect.Between(t, "bytes", n, 1, datagramBytes)
		expect.Equal(t, "last byte", buffer[n-1], '\n')
		text.Write(buffer[:n])
	}
}

func TestStatsdGetsGainsOverTCP(t *testing.T) {
	listener := listenTCP(t, "127.0.0.1:0")
	x := exportTo(t, listener.Addr(), "USE_STATSD=true", "EXTRA_TAGS=zone:eu.1,app:shop,none:")
	const tags = ".__app=shop.__zone=eu_1"
	x.Rule("d.ip", "d.ip_10.1.2.3").TotalHits.Add(3)
	x.Rule("d.k", "d.k_x:1|c\nforged,tag=1").OverLimit.Add(1)
	x.ObserveCall(1250 * time.Microsecond)
	x.sink.flush()
	text := readFlush(t, listener)
	expectLines(t, text, rulePrefix, "d.ip_10_1_2_3.total_hits"+tags+":3|c", "d.k_x_1_c_forged,tag_1.over_limit"+tags+":1|c")
	expectLines(t, text, "ratelimit_server.ShouldRateLimit.", "total_requests"+tags+":1|c", "response_time"+tags+":1.25|ms")
	expect.Equal(t, "gauges of goroutines", strings.Count(text, "ratelimit.go.numGoroutine"+tags+":"), 1)

	x.Rule("d.ip", "d.ip_10.1.2.3").TotalHits.Add(2)
	expect.NoError(t, x.Close())
	text = readFlush(t, listener)
	expectLines(t, text, rulePrefix, "d.ip_10_1_2_3.total_hits"+tags+":2|c")
	expectLines(t, text, "ratelimit_server")
}

func TestStatsdIsFlushedAtTheInterval(t *testing.T) {
	listener := listenTCP(t, "127.0.0.1:0")
	exportTo(t, listener.Addr(), "USE_STATSD=true", "STATS_FLUSH_INTERVAL=10ms")
	for range 2 {
		expect.Equal(t, "gauges of the heap", strings.Count(readFlush(t, listener), "ratelimit.go.heapAlloc:"), 1)
	}
}

func TestStatsdGetsWholeLinesOverUDP(t *testing.T) {
	conn := listenUDP(t)
	x := exportTo(t, conn.LocalAddr(), "USE_STATSD=true", "STATSD_PROTOCOL=udp")
	var want []string
	for i := range 200 {
		x.Rule("d.k", "d.k_"+strconv.Itoa(i)).TotalHits.Add(1)
		want = append(want, strconv.Itoa(i)+".total_hits:1|c")
	}
	expect.NoError(t, x.Close())
	expectLines(t, readDatagrams(t, conn), rulePrefix+"d.k_", want...)
}

func TestManyResponseTimesAreSampled(t *testing.T) {
	listener := listenTCP(t, "127.0.0.1:0")
	x := exportTo(t, listener.Addr(), "USE_STATSD=true")
	for range 32_000 {
		x.ObserveCall(time.Millisecond)
		x.ObserveCall(2 * time.Millisecond)
	}
	go x.Close()
	text := readFlush(t, listener)
	expectLines(t, text, "ratelimit_server.ShouldRateLimit.total_requests:", "64000|c")
	for _, ms := range []string{"1", "2"} { // 1000 each, with a standard deviation of 31
		expect.Between(t, "samples", strings.Count(text, responseTimeStat+":"+ms+"|ms|@0.031250\n"), 750, 1250)
	}
}

func TestCountsWaitWhileStatsdIsAway(t *testing.T) {
	listener := listenTCP(t, "127.0.0.1:0")
	x := exportTo(t, listener.Addr(), "USE_STATSD=true")
	expect.NoError(t, listener.Close())
	for range 5 {
		x.Rule("d.k", "").TotalHits.Add(1)
		x.sink.flush()
	}
	listener = listenTCP(t, listener.Addr().String())
	expect.NoError(t, x.Close())
	expectLines(t, readFlush(t, listener), rulePrefix, "d.k.total_hits:5|c")
	expect.Equal(t, "lines in the log", strings.Count(x.log.String(), "\n"), 1)
}

func TestAStalledStatsdIsGivenUp(t *testing.T) {
	listener := listenTCP(t, "127.0.0.1:0") // which never reads
	x := exportTo(t, listener.Addr(), "USE_STATSD=true", "EXTRA_TAGS=padding:"+strings.Repeat("x", 100_000))
	for i := range 500 { // more than the kernel buffers
		x.Rule("d.k", "d.k_"+strconv.Itoa(i)).TotalHits.Add(1)
	}
	expect.NoError(t, x.Close())
	expect.Equal(t, "timeouts in the log", strings.Count(x.log.String(), "i/o timeout"), 1)
}

func TestDogStatsD(t *testing.T) {
	t.Setenv("DD_ORIGIN_DETECTION_ENABLED", "false")
	t.Setenv("DOG_STATSD_MOGRIFIER_HITS_PATTERN", `^ratelimit\.service\.rate_limit\.(\w+)\.(.*)\.(total)_hits$`)
	t.Setenv("DOG_STATSD_MOGRIFIER_HITS_NAME", "ratelimit.service.$3_sum")
	t.Setenv("DOG_STATSD_MOGRIFIER_HITS_TAGS", "domain:$1,rule:$2")
	conn := listenUDP(t)
	x := exportTo(t, conn.LocalAddr(), "USE_DOG_STATSD=true", "USE_DOG_STATSD_MOGRIFIERS=hits", "EXTRA_TAGS=app:shop")
	x.Rule("d.k", "d.k_a,forged:1").TotalHits.Add(3)
	x.Rule("d.k", "").OverLimit.Add(2)
	x.ObserveCall(time.Millisecond)
	expect.NoError(t, x.Close())
	text := readDatagrams(t, conn)
	expectLines(t, text, "ratelimit.service.", "total_sum:3|c|#app:shop,domain:d,rule:k_a_forged_1", "rate_limit.d.k.over_limit:2|c|#app:shop")
	expectLines(t, text, responseTimeStat, ":1.000000|ms|#app:shop")
	expect.Equal(t, "log", x.log.String(), "")
}
