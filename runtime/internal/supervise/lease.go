package supervise

// This file keeps a source that runs on demand alive for the work that it has between calls.

import (
	"context"
	"crypto/sha256"
	"errors"
	"strconv"
	"time"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/tool"
)

// LeasingHandler returns the handler of a source that runs on demand. A task of the source's own,
// or a question with which it ended a round, may exist only in its memory, so each takes a lease.
// The timeouts bound those leases. Whoever calls the handler must hold the source.
func (s *Supervisor) LeasingHandler(callTimeout, taskTimeout time.Duration) tool.Handler {
	return func(ctx context.Context, call *tool.Call) (tool.Result, error) {
		method, name, requestState := call.Method, call.Name, call.RequestState // the source may change the call
		result, err := s.source.Call(ctx, call)
		if _, refused := errors.AsType[*tool.RPCError](err); refused && method == tool.GetTask {
			s.EndLease(leaseKey("task", name))
		}
		if err != nil {
			return result, err
		}
		if requestState != "" {
			s.EndLease(leaseKey("round", requestState))
		}
		switch {
		case method == tool.CancelTask || method == tool.GetTask && taskHasEnded(result):
			s.EndLease(leaseKey("task", name))
		case result.Type == tool.Task && !method.OnTask():
			id := rawjson.GetString(result.JSON, "taskId")
			s.Lease(leaseKey("task", id), taskLifetime(result, taskTimeout))
		case result.Type == tool.InputRequired:
			if state := rawjson.GetString(result.JSON, "requestState"); state != "" {
				s.Lease(leaseKey("round", state), callTimeout)
			}
		}
		return result, nil
	}
}

// leaseKey is a digest, since the source chooses the id and it may be long.
func leaseKey(kind, id string) string {
	sum := sha256.Sum256([]byte(id))
	return kind + string(sum[:])
}

func taskHasEnded(task tool.Result) bool {
	status := rawjson.GetString(task.JSON, "status")
	return status == "completed" || status == "failed" || status == "cancelled"
}

// taskLifetime returns how long a source says that it keeps a task, up to limit.
func taskLifetime(handle tool.Result, limit time.Duration) time.Duration {
	ttl, err := strconv.ParseInt(string(rawjson.Get(handle.JSON, "ttlMs")), 10, 64)
	if err != nil || ttl <= 0 || ttl > limit.Milliseconds() {
		return limit
	}
	return time.Duration(ttl) * time.Millisecond
}
