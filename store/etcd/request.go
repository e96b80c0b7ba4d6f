package etcd

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/meshlite/meshlite/tool"
)

// A requestKind says whether a request may be sent again when its outcome is unknown.
type requestKind bool

const (
	repeatable requestKind = true
	atMostOnce requestKind = false
)

// do makes a request within the timeout, which is long enough to ride out an election.
// Once etcd has been silent for that long, requests fail at once until it is back.
func (s *cluster) do(ctx context.Context, kind requestKind, request func(context.Context) error) error {
	if !s.begin() {
		return tool.Errorf(tool.Unavailable, tool.NotRun, "the connection to %s is closed", s.name)
	}
	defer s.work.Done()
	if outage := s.outage.Load(); outage != nil {
		return tool.Errorf(tool.Unavailable, tool.NotRun, "%s", outage.Message)
	}

	answers, trail := s.answers.Load(), &trail{}
	bounded, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), s.timeout)
	defer cancel()
	bounded = context.WithValue(bounded, trailKey{}, trail)
	err := request(bounded)
	for err != nil && transient(trail.err) && (kind == repeatable || !trail.inDoubt) && pause(bounded) {
		err = request(bounded)
	}
	if err == nil {
		s.answers.Add(1)
		return nil
	}

	outcome := tool.NotRun
	if kind == atMostOnce && trail.inDoubt {
		outcome = tool.Unknown
	}
	switch {
	case expired(ctx):
		return tool.Interrupted(ctx, outcome)
	case !expired(bounded):
		return s.refusal(err, outcome)
	}
	cause := rpctypes.ErrorDesc(cmp.Or(trail.err, err))
	failure := tool.Errorf(tool.Unavailable, outcome, "%s did not answer within %v: %s", s.name, s.timeout, cause)
	if outage := *failure; s.answers.Load() == answers && s.outage.CompareAndSwap(nil, &outage) {
		s.spawn(s.awaitReturn)
	}
	return failure
}

// expired reports whether ctx has ended. gRPC can notice a deadline before its context does.
func expired(ctx context.Context) bool {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		<-ctx.Done()
	}
	return ctx.Err() != nil
}

func (s *cluster) refusal(err error, outcome tool.Outcome) error {
	switch {
	case errors.Is(err, rpctypes.ErrTooManyOps):
		return tool.Errorf(tool.TooLarge, outcome, "the write changes more keys than etcd takes in one transaction (--max-txn-ops, 128 by default): %w", err)
	case errors.Is(err, rpctypes.ErrRequestTooLarge), overGRPCLimit(err):
		return tool.Errorf(tool.TooLarge, outcome, "the write is larger than etcd takes in one request (--max-request-bytes, 1.5 MiB by default): %w", err)
	case errors.Is(err, rpctypes.ErrTooManyRequests):
		return tool.Errorf(tool.Overloaded, outcome, "%s: %w", s.name, err)
	}
	return tool.Errorf(tool.Unavailable, outcome, "%s: %w", s.name, err)
}

// awaitReturn ends an outage when etcd answers again, even if only to refuse the credentials.
func (s *cluster) awaitReturn() {
	for more := true; more; more = pause(s.ctx) {
		ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(s.ctx), s.timeout)
		_, err := s.client.Get(ctx, s.root)
		cancel()
		if answer, ok := errors.AsType[rpctypes.EtcdError](err); err == nil || ok && answer.Code() != codes.Unavailable {
			s.outage.Store(nil)
			return
		}
	}
}

// pause waits between two tries, and reports whether ctx is still alive.
func pause(ctx context.Context) bool {
	select {
	case <-time.After(100 * time.Millisecond):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// A trail keeps what etcd's client hides about the tries of one request.
type trail struct {
	// err is gRPC's error, which says why there is no connection.
	err error
	// inDoubt says that a try reached a member, which did not turn it down.
	inDoubt bool
}

type trailKey struct{}

// observe is a gRPC interceptor that fills in the context's trail.
func observe(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	var member peer.Peer
	err := invoke(ctx, method, request, reply, conn, append(options, grpc.Peer(&member))...)
	if t, ok := ctx.Value(trailKey{}).(*trail); ok && err != nil {
		t.inDoubt = t.inDoubt || member.Addr != nil && !turnedDown(err)
		if t.err == nil || member.Addr == nil || status.Code(err) != codes.DeadlineExceeded {
			t.err = err // a bare timeout says less than what came before it
		}
	}
	return err
}

// turnedDown reports whether a member's error proves that the request had no effect. Running
// out of space does not: etcd applies the write that crosses its quota.
func turnedDown(err error) bool {
	switch status.Code(err) {
	case codes.InvalidArgument, codes.PermissionDenied, codes.Unauthenticated, codes.NotFound:
		return true
	}
	known := rpctypes.Error(err)
	return errors.Is(known, rpctypes.ErrNoLeader) || errors.Is(known, rpctypes.ErrTooManyRequests) || overGRPCLimit(err)
}

// overGRPCLimit reports a message that was refused before etcd saw it.
func overGRPCLimit(err error) bool {
	_, fromEtcd := errors.AsType[rpctypes.EtcdError](rpctypes.Error(err))
	return !fromEtcd && status.Code(err) == codes.ResourceExhausted
}

func transient(err error) bool { return status.Code(err) == codes.Unavailable }
