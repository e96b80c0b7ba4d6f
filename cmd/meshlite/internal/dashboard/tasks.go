package dashboard

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/meshlite/meshlite/runtime"
)

const (
	// maxSteps is how many of a run's latest steps are shown, beside those that have not ended.
	maxSteps = 200
	// taskTimeout bounds the reading of a task that a source holds, which holds up the page's refresh.
	taskTimeout = 2 * time.Second
)

// A taskView is all that the page shows of one task.
type taskView struct {
	Task runtime.Task `json:"task"`
	// Reply is set once the task has completed or failed.
	Reply     *resultView             `json:"reply,omitempty"`
	Questions map[string]questionView `json:"questions,omitempty"`

	Steps        []runtime.Step `json:"steps,omitempty"`
	OmittedSteps int            `json:"omittedSteps,omitempty"`
	StepsError   string         `json:"stepsError,omitempty"`
}

func (d *Dashboard) task(r *http.Request) (taskView, error) {
	ctx, cancel := context.WithTimeout(r.Context(), taskTimeout)
	defer cancel()
	task, err := d.node.Task(ctx, r.PathValue("id"))
	if err != nil {
		return taskView{}, err
	}
	view := taskView{Task: withoutContent(task), Questions: map[string]questionView{}}
	for key, question := range task.Questions {
		view.Questions[key] = newQuestionView(question)
	}
	if task.Status == runtime.TaskCompleted || task.Status == runtime.TaskFailed {
		view.Reply = new(newResultView(task.Reply()))
	}
	if !task.Durable {
		return view, nil
	}
	steps, err := d.node.TaskSteps(ctx, task.ID)
	if err != nil {
		view.StepsError = err.Error()
	}
	for i, step := range steps {
		if i >= len(steps)-maxSteps || step.Ended.IsZero() {
			view.Steps = append(view.Steps, step)
		}
	}
	view.OmittedSteps = len(steps) - len(view.Steps)
	return view, nil
}

// startTask starts the tool at an address in the background.
func (d *Dashboard) startTask(r *http.Request) (runtime.Task, error) {
	arguments, err := readObject(r, "the arguments are")
	if err != nil {
		return runtime.Task{}, err
	}
	task, err := d.node.StartTask(r.Context(), r.URL.Query().Get("address"), arguments, withPageCapabilities)
	return withoutContent(task), err
}

func (d *Dashboard) cancelTask(r *http.Request) (struct{}, error) {
	return struct{}{}, d.node.CancelTask(r.Context(), r.PathValue("id"))
}

// answerTask takes MCP's result for the question with a key.
func (d *Dashboard) answerTask(r *http.Request) (struct{}, error) {
	answer, err := readObject(r, "the answer is")
	if err != nil {
		return struct{}{}, err
	}
	answers := map[string]json.RawMessage{r.URL.Query().Get("key"): answer}
	return struct{}{}, d.node.AnswerTask(r.Context(), r.PathValue("id"), answers)
}

// signalTask takes the value of the signal with a name. It stays JSON, so that large numbers stay whole.
func (d *Dashboard) signalTask(r *http.Request) (struct{}, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return struct{}{}, err
	}
	var value json.RawMessage
	if err := json.Unmarshal(body, &value); err != nil {
		return struct{}{}, fmt.Errorf("the value is not JSON: %w", err)
	}
	return struct{}{}, d.node.SignalTask(r.Context(), r.PathValue("id"), r.URL.Query().Get("name"), value)
}
