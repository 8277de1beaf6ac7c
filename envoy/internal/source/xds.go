package source

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"
)

const (
	resourceType = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig"
	// pingEvery finds a server that vanished without closing the connection. By default, a gRPC
	// server hangs up on a client that pings more often than every 5 minutes.
	pingEvery = 6 * time.Minute
	// repeatedNACKDelay slows the exchange with a server that answers each NACK by sending the
	// same version again, as go-control-plane's cache does.
	repeatedNACKDelay = time.Second
)

// XDS is the RateLimitConfig resources of a management server, by state-of-the-world ADS.
type XDS struct {
	Server       string // a gRPC target, such as host:port
	NodeID       string
	NodeMetadata string // "key=value,key=value"
	Headers      map[string]string
	TLS          *tls.Config // nil for plain text
	// MaxMessageBytes is the most in one response. The default is gRPC's 4 MiB.
	MaxMessageBytes int
	// RetryInterval is the wait between attempts until the server has first answered. The default is 3 s.
	RetryInterval time.Duration
	Backoff       Backoff // from then on
	Merge         bool    // several resources may have one domain
	Log           *slog.Logger
}

// Backoff is the wait before connecting again. It grows by half with each failure in a row.
type Backoff struct {
	Initial, Max time.Duration // by default, 10 s and 60 s
	// With Jitter, a wait is longer or shorter by up to RandomFactor of it, which counts as at most 1.
	RandomFactor float64
	Jitter       bool
}

func (b Backoff) waits() *backoff.ExponentialBackOff {
	waits := &backoff.ExponentialBackOff{MaxInterval: cmp.Or(b.Max, time.Minute), Multiplier: backoff.DefaultMultiplier}
	waits.InitialInterval = min(cmp.Or(b.Initial, 10*time.Second), waits.MaxInterval)
	if b.Jitter {
		waits.RandomizationFactor = min(b.RandomFactor, 1)
	}
	return waits
}

// Run loads each version that the server sends, and tells it the outcome. A lost connection is
// logged and made again, and leaves the rules as they are. Run returns nil when ctx ends, and
// an error at once for settings that cannot work.
func (x XDS) Run(ctx context.Context, receive Receiver) error {
	x.Log = orDefault(x.Log)
	switch {
	case x.Server == "":
		return errors.New("xDS: there is no server address")
	case min(x.RetryInterval, x.Backoff.Initial, x.Backoff.Max) < 0, x.Backoff.RandomFactor < 0, x.MaxMessageBytes < 0:
		return errors.New("xDS: the retry interval, the backoff and the message size cannot be negative")
	}
	node := x.node()
	waits := x.Backoff.waits()
	everAnswered := false
	for {
		// A new connection for each attempt keeps gRPC's own backoff from adding to ours.
		conn, err := grpc.NewClient(x.Server, x.dialOptions()...)
		if err != nil {
			return fmt.Errorf("xDS server %q: %w", x.Server, err)
		}
		s := subscription{node: node, merge: x.Merge, receive: receive}
		err = s.follow(metadata.NewOutgoingContext(ctx, metadata.New(x.Headers)), conn)
		conn.Close()
		if ctx.Err() != nil {
			return nil
		}
		if status.Code(err) == codes.ResourceExhausted && strings.Contains(err.Error(), "larger than max") {
			receive(nil, fmt.Errorf("xDS: the configuration is too large; see XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES: %w", err))
		}
		if s.answered {
			everAnswered = true
			waits.Reset()
		}
		wait := cmp.Or(x.RetryInterval, 3*time.Second)
		if everAnswered {
			wait = waits.NextBackOff()
		}
		x.Log.Warn("no stream from the xDS server; the rules stay as they are", "server", x.Server, "cause", err.Error(), "retry_in", wait)
		if !sleep(ctx, wait) {
			return nil
		}
	}
}

func (x XDS) node() *core.Node {
	fields := map[string]*structpb.Value{}
	for pair := range strings.SplitSeq(x.NodeMetadata, ",") {
		if key, value, ok := strings.Cut(pair, "="); ok {
			fields[key] = structpb.NewStringValue(value)
		} else if pair != "" {
			x.Log.Warn("ignored a part of CONFIG_GRPC_XDS_NODE_METADATA that is not key=value")
		}
	}
	return &core.Node{Id: x.NodeID, Metadata: &structpb.Struct{Fields: fields}}
}

func (x XDS) dialOptions() []grpc.DialOption {
	transport := insecure.NewCredentials()
	if x.TLS != nil {
		transport = credentials.NewTLS(x.TLS)
	}
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingEvery}),
		grpc.WithDisableServiceConfig(), // which would wait for a DNS TXT record
	}
	if x.MaxMessageBytes > 0 {
		options = append(options, grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(x.MaxMessageBytes)))
	}
	return options
}

// subscription is one ADS stream. It starts with no version, so that the server sends its own: one
// that has restarted may be using the old version's name for other rules.
type subscription struct {
	node    *core.Node
	merge   bool
	receive Receiver

	answered bool
	accepted string // the last version that was valid
	refusal  string // the version and the error of the last response, if it was invalid
}

// follow answers each response, and returns why the stream ended.
func (s *subscription) follow(ctx context.Context, conn *grpc.ClientConn) error {
	stream, err := discovery.NewAggregatedDiscoveryServiceClient(conn).StreamAggregatedResources(ctx)
	if err != nil {
		return err
	}
	request := s.request("", nil)
	for {
		// After io.EOF, Recv has the cause.
		if err := stream.Send(request); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		response, err := stream.Recv()
		for err == nil && response.GetTypeUrl() != resourceType { // not what was asked for
			response, err = stream.Recv()
		}
		if err != nil {
			return err
		}
		s.answered = true
		invalid := s.load(ctx, response)
		request = s.request(response.GetNonce(), invalid)
	}
}

// load gives the receiver a response's outcome, unless it repeats the last error.
func (s *subscription) load(ctx context.Context, response *discovery.DiscoveryResponse) error {
	c, err := fromResources(response.GetResources(), s.merge)
	if err == nil {
		s.accepted, s.refusal = response.GetVersionInfo(), ""
		s.receive(c, nil)
		return nil
	}
	if refusal := fmt.Errorf("xDS version %.100q: %w", response.GetVersionInfo(), err); refusal.Error() != s.refusal {
		s.refusal = refusal.Error()
		s.receive(nil, refusal)
	} else {
		sleep(ctx, repeatedNACKDelay)
	}
	return err
}

// request is the first of a stream, an ACK, or with an error a NACK.
func (s *subscription) request(nonce string, invalid error) *discovery.DiscoveryRequest {
	request := &discovery.DiscoveryRequest{Node: s.node, TypeUrl: resourceType, VersionInfo: s.accepted, ResponseNonce: nonce}
	if invalid != nil {
		request.ErrorDetail = status.New(codes.InvalidArgument, invalid.Error()).Proto()
	}
	return request
}
