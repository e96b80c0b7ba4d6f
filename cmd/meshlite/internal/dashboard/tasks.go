package dashboard

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

const maxTasks = 200

func (d *Dashboard) tasks(r *http.Request) ([]runtime.Task, error) {
	return d.node.FindTasks(r.Context(), runtime.TaskFilter{Limit: maxTasks})
}

func (d *Dashboard) task(r *http.Request) (resultView, error) {
	task, err := d.node.Task(r.Context(), r.PathValue("id"))
	if task.Result != nil {
		return newResultView(tool.Result{JSON: task.Result, IsError: task.IsError}, nil), nil
	}
	view := resultView{
		Failed: task.Status == runtime.TaskFailed,
		Text:   strings.TrimSuffix(string(task.Status)+": "+task.Message, ": "),
	}
	if task.Questions != nil {
		questions, _ := json.Marshal(task.Questions) // they were read from JSON
		view.JSON = forDisplay(questions)
	}
	return view, err
}

func (d *Dashboard) cancelTask(r *http.Request) (struct{}, error) {
	return struct{}{}, d.node.CancelTask(r.Context(), r.PathValue("id"))
}
