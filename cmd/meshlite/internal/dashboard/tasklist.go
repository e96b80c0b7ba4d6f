package dashboard

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/meshlite/meshlite/runtime"
)

const (
	tasksPerPage = 50
	// maxKeptTasks bounds the tasks that the page may ask for by id, beside those of its page.
	maxKeptTasks = 2 * tasksPerPage
	// lookTimeout bounds how long a page waits for the tasks that sources hold.
	lookTimeout = 500 * time.Millisecond
	// A listing is reused for reuseFactor times as long as it took, and for maxReuse at the most.
	reuseFactor = 10
	maxReuse    = 30 * time.Second
)

// A taskListing has all tasks, the unfinished first and then by age. Making one reads every record,
// so all tabs, filters and pages share it, and with many tasks it is made less often.
type taskListing struct {
	mu    sync.Mutex
	tasks []runtime.Task // nil once it is too old
}

// get returns the tasks, which must not be changed.
func (l *taskListing) get(ctx context.Context, node *runtime.Node) ([]runtime.Task, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.tasks != nil {
		return l.tasks, nil
	}
	began := time.Now()
	newest, err := node.Tasks(ctx)
	if err != nil {
		return nil, err
	}
	l.tasks = make([]runtime.Task, 0, len(newest))
	for _, finished := range []bool{false, true} {
		for _, task := range newest {
			if isFinished(task) == finished {
				l.tasks = append(l.tasks, task)
			}
		}
	}
	time.AfterFunc(min(reuseFactor*time.Since(began), maxReuse), l.forget)
	return l.tasks, nil
}

func (l *taskListing) forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tasks = nil
}

func isFinished(task runtime.Task) bool {
	return task.Status != runtime.TaskWorking && task.Status != runtime.TaskInputRequired
}

// groupOf returns the status by which a task is counted and filtered. To an operator, a tool that
// reported an error has failed.
func groupOf(task runtime.Task) runtime.TaskStatus {
	if task.IsError {
		return runtime.TaskFailed
	}
	return task.Status
}

type taskPage struct {
	Tasks []runtime.Task `json:"tasks"`
	// Kept has the tasks that were asked for by id, and are not on this page.
	Kept []runtime.Task `json:"kept"`
	// Counts are of the tasks that fit the query, by status. Total counts those that fit the status too.
	Counts map[runtime.TaskStatus]int `json:"counts"`
	Total  int                        `json:"total"`
	// Page counts from 1, and First is the place of its first task.
	Page  int `json:"page"`
	First int `json:"first"`
}

// tasks returns a page of the tasks that have a status, and a query in their address, caller or id.
func (d *Dashboard) tasks(r *http.Request) (taskPage, error) {
	all, err := d.taskListing.get(r.Context(), d.node)
	if err != nil {
		return taskPage{}, err
	}
	status := runtime.TaskStatus(r.FormValue("status"))
	query := strings.ToLower(strings.TrimSpace(r.FormValue("query")))
	page := taskPage{Tasks: []runtime.Task{}, Kept: []runtime.Task{}, Counts: map[runtime.TaskStatus]int{}}
	var matches []*runtime.Task
	for i, task := range all {
		if query != "" && !strings.Contains(strings.ToLower(task.Address+" "+string(task.Caller)+" "+task.ID), query) {
			continue
		}
		page.Counts[groupOf(task)]++
		if status == "" || status == groupOf(task) {
			matches = append(matches, &all[i])
		}
	}

	page.Total = len(matches)
	wanted, _ := strconv.Atoi(r.FormValue("page")) // Anything else means the first.
	page.Page = max(1, min(wanted, (page.Total+tasksPerPage-1)/tasksPerPage))
	skipped := (page.Page - 1) * tasksPerPage
	page.First = skipped + 1
	kept := map[string]bool{}
	for _, id := range r.Form["keep"][:min(len(r.Form["keep"]), maxKeptTasks)] {
		kept[id] = true
	}
	for _, task := range matches[skipped:min(skipped+tasksPerPage, page.Total)] {
		page.Tasks = append(page.Tasks, *task)
		delete(kept, task.ID)
	}
	for _, task := range all {
		if kept[task.ID] {
			page.Kept = append(page.Kept, task)
		}
	}
	d.lookAgain(r.Context(), page.Tasks, page.Kept)
	return page, nil
}

// lookAgain brings the unfinished tasks up to date. A listing may be old, has no progress, and does
// not ask the sources that hold tasks.
func (d *Dashboard) lookAgain(ctx context.Context, lists ...[]runtime.Task) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	var looking sync.WaitGroup
	for _, list := range lists {
		for i, listed := range list {
			if isFinished(listed) {
				continue
			}
			looking.Go(func() {
				task, err := d.node.Task(ctx, listed.ID)
				if err != nil {
					list[i].Message = "This status may be out of date: " + err.Error()
					return
				}
				list[i] = withoutContent(task)
			})
		}
	}
	looking.Wait()
}

// withoutContent returns a task as a listing has it.
func withoutContent(task runtime.Task) runtime.Task {
	task.Questions = nil
	task.Result = nil
	task.Error = nil
	task.RPCError = nil
	return task
}
