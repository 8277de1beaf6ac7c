package stats

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/DataDog/datadog-go/v5/statsd"
	"github.com/caarlos0/env/v11"
)

// maxQueuedDatagrams is room for a flush of a full registry. The library drops what it cannot queue.
const maxQueuedDatagrams = 1 << 16

func newDogStatsdSink(f *feed, s *Settings, log *slog.Logger) (*pushSink, error) {
	var mogrifiers []mogrifier
	for _, name := range s.Mogrifiers {
		m, err := readMogrifier(name)
		if err != nil {
			return nil, fmt.Errorf("the mogrifier %q in USE_DOG_STATSD_MOGRIFIERS: %w", name, err)
		}
		mogrifiers = append(mogrifiers, m)
	}
	var tags []string
	for _, t := range sortedTags(s.ExtraTags) {
		tags = append(tags, t.key+":"+t.value)
	}
	return newPushSink(f, s, "udp", func(conn net.Conn) (_ client, err error) {
		c := &dogClient{mogrifiers: mogrifiers}
		c.client, err = statsd.NewWithWriter(conn,
			statsd.WithTags(slices.Clone(tags)), statsd.WithErrorHandler(c.keep),
			statsd.WithoutClientSideAggregation(), statsd.WithoutTelemetry(),
			statsd.WithWorkersCount(1), statsd.WithBufferPoolSize(16), statsd.WithSenderQueueSize(maxQueuedDatagrams))
		return c, err
	}, log)
}

// dogClient is a client for DogStatsD.
type dogClient struct {
	client     *statsd.Client
	mogrifiers []mogrifier
	failure    atomic.Pointer[error] // the first, which may come from the library's goroutine
}

func (c *dogClient) keep(err error) {
	if err != nil {
		first := err
		c.failure.CompareAndSwap(nil, &first)
	}
}

func (c *dogClient) count(name string, gain int64) {
	name, tags := mogrify(c.mogrifiers, name)
	c.keep(c.client.Count(name, gain, tags, 1))
}

func (c *dogClient) gauge(name string, value uint64) {
	name, tags := mogrify(c.mogrifiers, name)
	c.keep(c.client.Gauge(name, float64(value), tags, 1))
}

func (c *dogClient) timer(name string, sampleRate float64) func(float64) {
	name, tags := mogrify(c.mogrifiers, name)
	return func(ms float64) { c.keep(c.client.TimeInMilliseconds(name, ms, tags, sampleRate)) }
}

func (c *dogClient) close() error {
	c.keep(c.client.Close())
	if err := c.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// mogrifier renames the stats that match a pattern, and tags them. In the name and in the values of the
// tags, $1 is the pattern's first group.
type mogrifier struct {
	pattern *regexp.Regexp
	name    string
	tags    map[string]string
}

func readMogrifier(name string) (mogrifier, error) {
	var variables struct {
		Pattern string            `env:"PATTERN,notEmpty"`
		Name    string            `env:"NAME,notEmpty"`
		Tags    map[string]string `env:"TAGS"`
	}
	if err := env.ParseWithOptions(&variables, env.Options{Prefix: "DOG_STATSD_MOGRIFIER_" + strings.ToUpper(name) + "_"}); err != nil {
		return mogrifier{}, err
	}
	for key, value := range variables.Tags {
		if key == "" || value == "" {
			return mogrifier{}, errors.New("each of its tags needs a key and a value")
		}
		variables.Tags[key] = braced(value)
	}
	pattern, err := regexp.Compile(variables.Pattern)
	return mogrifier{pattern, braced(variables.Name), variables.Tags}, err
}

var groupReference = regexp.MustCompile(`\$([0-9]+)`)

// braced turns $1_x into ${1}_x, since package regexp would look for a group with the name "1_x".
func braced(template string) string { return groupReference.ReplaceAllString(template, "$${$1}") }

// mogrify applies the first mogrifier that matches.
func mogrify(mogrifiers []mogrifier, stat string) (name string, tags []string) {
	for _, m := range mogrifiers {
		groups := m.pattern.FindStringSubmatchIndex(stat)
		if groups == nil {
			continue
		}
		expand := func(template string) string { return string(m.pattern.ExpandString(nil, template, stat, groups)) }
		for key, value := range m.tags {
			tags = append(tags, key+":"+strings.ReplaceAll(expand(value), ",", "_")) // a comma would start another tag
		}
		slices.Sort(tags)
		return expand(m.name), tags
	}
	return stat, nil
}
