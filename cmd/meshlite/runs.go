package main

// These are the commands that only a run takes, and the way in which "call" waits for one.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/admin"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/human"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/terminal"
	"github.com/meshlite/meshlite/internal/durable"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

// nodeFor returns a client of a node on which a task can go on, once the task's tool is there.
// With none running it starts one in the background, which stays while the task has work to do.
func (a *app) nodeFor(ctx context.Context, address string) (*admin.Client, error) {
	client, err := a.launcher.EnsureRunning(ctx)
	if err != nil || client.Info.Role == admin.Serving {
		return client, err
	}
	done := a.err.Busy("Waiting for " + address + " to start…")
	defer done()
	_, err = admin.AwaitTool.Do(ctx, client, address)
	return client, err
}

// reportDelivery says that a task has been sent something, or prints it as it now is.
func (a *app) reportDelivery(ctx context.Context, client *admin.Client, id, words string, asJSON bool) error {
	task, err := admin.Task.Do(ctx, client, id)
	if asJSON && err == nil {
		return a.out.JSON(task)
	}
	// It was delivered, so a failure to look must not invite a second try.
	a.err.Line(words)
	if len(task.Questions) > 0 {
		a.err.Line("The task asks:" + listQuestions(task))
	}
	return nil
}

type tasksSignalCommand struct {
	*app
	asJSON bool
}

func newTasksSignalCommand(a *app) *cobra.Command {
	c := &tasksSignalCommand{app: a}
	cmd := &cobra.Command{
		Use:   "signal ID NAME [JSON | @FILE | -]",
		Short: "Send a signal to a run",
		Long: `Send a named signal to a run, with any JSON value, or null. The signal is stored, and waits
until the run asks for it.`,
		Example:           "meshlite tasks signal \"$ID\" approved\nmeshlite tasks signal \"$ID\" payment '{\"cents\": 1200}'",
		Args:              argsBetween(2, 3),
		ValidArgsFunction: c.complete,
		RunE:              runE(c.run),
	}
	addJSONFlag(cmd, &c.asJSON)
	return cmd
}

func (c *tasksSignalCommand) run(ctx context.Context, args []string) (err error) {
	signal := admin.Signal{ID: args[0], Name: args[1], Value: json.RawMessage("null")}
	if err := durable.CheckSignalName(signal.Name); err != nil {
		return usageError{err}
	}
	if len(args) > 2 {
		signal.Value, err = c.readValue(ctx, args[2])
		if err != nil {
			return err
		}
	}
	err = c.send(ctx, signal)
	if c.asJSON {
		c.printJSONFailure(err)
	}
	return err
}

func (c *tasksSignalCommand) send(ctx context.Context, signal admin.Signal) error {
	task, err := runOp(ctx, c.app, admin.Task, signal.ID)
	if err != nil {
		return err
	}
	if isFinished(task) {
		return tool.Errorf(tool.Conflict, tool.NotRun, "task %s has finished (%s), and takes no signal", task.ID, task.Status)
	}
	client, err := c.nodeFor(ctx, task.Address)
	if err != nil {
		return err
	}
	if _, err := admin.SignalTask.Do(ctx, client, signal); err != nil {
		return err
	}
	return c.reportDelivery(ctx, client, signal.ID, "Sent.", c.asJSON)
}

// complete offers the id of an unfinished task, and then the signals that it waits for.
func (c *tasksSignalCommand) complete(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) != 1 {
		return completeTasks(c.app, runtime.TaskWorking, runtime.TaskInputRequired)(cmd, args, typed)
	}
	var names []string
	for _, step := range queryRunningWith(cmd, c.app, admin.TaskSteps, args[0]) {
		if step.Kind == string(durable.WaitSignal) && step.Ended.IsZero() {
			names = append(names, step.Name)
		}
	}
	return completions(typed, names)
}

var stepListing = listing[runtime.Step]{
	header: []string{"STEP", "KIND", "NAME", "STARTED", "STATUS", "TOOK", "TASK", "ERROR"},
	row: func(s runtime.Step) []string {
		status := "ok"
		took := human.Duration(s.Ended.Sub(s.Started))
		switch {
		case s.Ended.IsZero():
			status = "unfinished"
			took = ""
		case s.Error != "":
			status = "failed"
		}
		return []string{strconv.Itoa(s.Number), s.Kind, s.Name, human.Time(s.Started), status, took, s.Task, s.Error}
	},
	empty: "The run has no steps to show. A sleep is listed once it has ended.",
}

type tasksStepsCommand struct {
	*app
	asJSON bool
}

func newTasksStepsCommand(a *app) *cobra.Command {
	c := &tasksStepsCommand{app: a}
	cmd := &cobra.Command{
		Use:               "steps ID",
		Short:             "List the steps of a run, in the order in which they started",
		Example:           "meshlite tasks steps \"$ID\"",
		Args:              argsBetween(1, 1),
		ValidArgsFunction: completeTasks(a),
		RunE:              runE(c.run),
	}
	addJSONFlag(cmd, &c.asJSON)
	return cmd
}

func (c *tasksStepsCommand) run(ctx context.Context, args []string) error {
	steps, err := runOp(ctx, c.app, admin.TaskSteps, args[0])
	if err != nil {
		return err
	}
	return stepListing.print(c.app, steps, c.asJSON)
}

// callDurable starts a run as a task and waits for it, so that its id is known however the wait ends.
func (c *callCommand) callDurable(ctx context.Context, client *admin.Client) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	request := c.request
	request.Timeout = 0 // It bounds the wait, and not the run.
	// The first interrupt waits for the id, since the run may have started already.
	started, err := admin.StartTask.Do(c.abort, client, request)
	if err != nil {
		return err
	}
	timedOut := tool.Errorf(tool.Timeout, tool.Unknown, "the run has not finished after %v", c.request.Timeout)
	ctx, cancel := withOptionalTimeout(ctx, c.request.Timeout, timedOut)
	defer cancel()
	task, err := c.awaitRun(ctx, client, started.ID)
	if err != nil {
		return c.unfinishedRunError(client, started.ID, err)
	}
	if err := taskFailure(task); err != nil {
		return err
	}
	return c.printResult(task.Result, c.format)
}

// awaitRun returns a run once it has finished, and shows what it is doing meanwhile.
func (c *callCommand) awaitRun(ctx context.Context, client *admin.Client, id string) (runtime.Task, error) {
	listener := admin.Each(func(message string) error {
		if !c.quiet && message != "" {
			c.err.Transient(message)
		}
		return nil
	})
	if !c.noInput {
		return c.awaitTask(ctx, client, admin.FollowTask, id, listener)
	}
	// A run may always ask, since its question can wait for someone else.
	task, _, err := c.followTask(ctx, client, admin.FollowTask, id, listener)
	if err == nil && !isFinished(task) {
		return task, errUnanswered
	}
	return task, err
}

// unfinishedRunError says what becomes of a run whose wait has ended, and how to go on with it.
func (c *callCommand) unfinishedRunError(client *admin.Client, id string, cause error) error {
	code := tool.Unavailable
	reason := cause.Error()
	if failure, ok := errors.AsType[*tool.Error](cause); ok {
		code = failure.Code
		reason = failure.Message
	} else if errors.Is(cause, terminal.ErrInterrupted) {
		code = tool.Cancelled
	}
	failure := func(fate string) error { return tool.Errorf(code, tool.Unknown, "%s; %s", reason, fate) }
	if c.plugin.path != "" && c.config.DataDir == "" {
		return failure("with --plugin and no --data-dir, the run ends here")
	}
	if c.plugin.path != "" {
		return failure(fmt.Sprintf("the run is stored as task %s, and goes on when a node on that data folder has the plugin %q", id, c.plugin.name()))
	}
	advice := "To wait for it: meshlite tasks wait " + id
	if errors.Is(cause, errUnanswered) {
		advice += "\nTo answer it:   meshlite tasks answer " + id
	}
	advice += "\nTo end it:      meshlite tasks cancel " + id
	if client.Info.Role != admin.Serving {
		advice += "\nThe node in the background stops while the run waits; 'meshlite serve' is one that stays."
	}
	return fmt.Errorf("%w\n%s", failure("the run goes on as task "+id), advice)
}
