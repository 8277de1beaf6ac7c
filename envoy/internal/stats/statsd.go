package stats

import (
	"bufio"
	"fmt"
	"log/slog"
	"math"
	"net"
	"strings"
	"time"

	"github.com/cactus/go-statsd-client/v5/statsd"
)

const (
	datagramBytes  = 1432 // fits a packet on Ethernet
	tcpBufferBytes = 64 << 10
)

func newStatsdSink(f *feed, s *Settings, log *slog.Logger) (*pushSink, error) {
	var bufferBytes int
	switch s.StatsdProtocol {
	case "tcp", "tcp4", "tcp6":
		bufferBytes = tcpBufferBytes
	case "udp", "udp4", "udp6":
		bufferBytes = datagramBytes
	default:
		return nil, fmt.Errorf("STATSD_PROTOCOL is %q, and must be tcp or udp", s.StatsdProtocol)
	}
	suffix := tagSuffix(sortedTags(s.ExtraTags))
	return newPushSink(f, s, s.StatsdProtocol, func(conn net.Conn) (client, error) {
		statter, err := statsd.NewClientWithSender(lineSender{bufio.NewWriterSize(conn, bufferBytes)}, "", 0)
		return statsdClient{statter, suffix}, err
	}, log)
}

// statsdClient is a client for plain statsd. It ignores errors until close, since its sender keeps the first.
type statsdClient struct {
	statter   statsd.Statter
	tagSuffix string
}

// tagged returns a name with its tags. Servers find tags in a name in several ways, all with "=", so
// the name itself may have none.
func (c statsdClient) tagged(name string) string {
	return strings.ReplaceAll(name, "=", "_") + c.tagSuffix
}

func (c statsdClient) count(name string, gain int64) { _ = c.statter.Inc(c.tagged(name), gain, 1) }

func (c statsdClient) gauge(name string, value uint64) {
	_ = c.statter.Gauge(c.tagged(name), int64(value), 1)
}

func (c statsdClient) timer(name string, sampleRate float64) func(float64) {
	name = c.tagged(name)
	return func(ms float64) {
		_ = c.statter.TimingDuration(name, time.Duration(math.Round(ms*1e6)), float32(sampleRate))
	}
}

func (c statsdClient) close() error { return c.statter.Close() }

// lineSender is a [statsd.Sender] that buffers. Each of its writes has whole lines, as a datagram must.
type lineSender struct{ buffer *bufio.Writer }

func (s lineSender) Send(stat []byte) (int, error) {
	if len(stat) >= s.buffer.Available() {
		if err := s.buffer.Flush(); err != nil {
			return 0, err
		}
	}
	return s.buffer.Write(append(append(s.buffer.AvailableBuffer(), stat...), '\n'))
}

func (s lineSender) Close() error { return s.buffer.Flush() }
