package admin

import (
	"context"
	"encoding/json"

	"github.com/meshlite/meshlite/runtime"
)

// StartTask calls a tool as a task.
var StartTask = define("tasks/start", func(ctx context.Context, s *session, r CallRequest) (runtime.Task, error) {
	return s.node.StartTask(ctx, r.Name, r.Arguments, r.apply)
})

// Tasks lists every caller's tasks.
var Tasks = define("tasks/list", func(ctx context.Context, s *session, _ None) ([]runtime.Task, error) {
	return s.node.Tasks(ctx)
})

// Task gives the task with an id.
var Task = define("tasks/get", func(ctx context.Context, s *session, id string) (runtime.Task, error) {
	return s.node.Task(ctx, id)
})

// WaitTask gives the task with an id, once it has finished or requires input.
var WaitTask = define("tasks/wait", func(ctx context.Context, s *session, id string) (runtime.Task, error) {
	return s.node.WaitTask(ctx, id)
})

// TaskAnswers are MCP's results for a task's questions, by their keys.
type TaskAnswers struct {
	ID      string                     `json:"id"`
	Answers map[string]json.RawMessage `json:"answers"`
}

// AnswerTask answers a task's questions.
var AnswerTask = define("tasks/answer", func(ctx context.Context, s *session, a TaskAnswers) (None, error) {
	return None{}, s.node.AnswerTask(ctx, a.ID, a.Answers)
})

// CancelTask cancels the task with an id, and gives it as it then is.
var CancelTask = define("tasks/cancel", func(ctx context.Context, s *session, id string) (runtime.Task, error) {
	if err := s.node.CancelTask(ctx, id); err != nil {
		return runtime.Task{}, err
	}
	return s.node.Task(ctx, id)
})

// Calls reads the journal.
var Calls = define("calls", func(ctx context.Context, s *session, filter runtime.CallFilter) ([]runtime.CallRecord, error) {
	return s.node.Calls(ctx, filter)
})

// FollowCalls streams [runtime.CallRecord] values, and ends when the node closes.
var FollowCalls = define("calls/follow", func(ctx context.Context, s *session, filter runtime.CallFilter) (None, error) {
	for record, err := range s.node.FollowCalls(ctx, filter) {
		if err == nil {
			err = s.emit(ctx, record)
		}
		if err != nil {
			return None{}, err
		}
	}
	return None{}, nil
})
