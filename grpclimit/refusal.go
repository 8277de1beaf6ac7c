package grpclimit

import (
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/gate"
)

const pushback = "grpc-retry-pushback-ms"

// refusal is the trailer and the error that end a refused call. No header may go with
// them: a client that has seen one does not retry.
func refusal(v *gate.Verdict) (metadata.MD, error) {
	switch v.Outcome {
	case gate.Limited:
		return withWait(status.Newf(codes.ResourceExhausted, "rate limit %q exceeded", v.Rule.Name()), v.RetryAfter)
	case gate.Unavailable:
		s := status.New(codes.Unavailable, "the rate limiter is unavailable")
		if v.Err != nil {
			return nil, s.Err()
		}
		return withWait(s, v.RetryAfter)
	case gate.Forbidden:
		return nil, status.Error(codes.PermissionDenied, "forbidden")
	case gate.Invalid:
		return nil, status.Error(codes.InvalidArgument, v.Err.Error())
	case gate.Abandoned:
		return nil, status.FromContextError(v.Err).Err()
	}
	return nil, status.Error(codes.Internal, "the rate limiter failed")
}

func withWait(s *status.Status, wait time.Duration) (metadata.MD, error) {
	if wait == allot.Never {
		return metadata.Pairs(pushback, "-1"), s.Err() // do not retry
	}
	ms := gate.RoundUp(wait, time.Millisecond)
	if detailed, err := s.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(time.Duration(ms) * time.Millisecond)}); err == nil {
		s = detailed
	}
	return metadata.Pairs(pushback, strconv.FormatInt(ms, 10)), s.Err()
}
