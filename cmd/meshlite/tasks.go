package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/admin"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/daemon"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/human"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/prompt"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/terminal"
	"github.com/meshlite/meshlite/internal/backoff"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

var taskListing = listing[runtime.Task]{
	header: []string{"ID", "STATUS", "ADDRESS", "CALLER", "CREATED", "MESSAGE"},
	row: func(t runtime.Task) []string {
		return []string{t.ID, string(t.Status), t.Address, string(t.Caller), human.Time(t.Created), messageWithQuestions(t)}
	},
	empty: "There are no tasks.",
}

// messageWithQuestions returns the first line of a task's message, and then the key and the start of each open question.
func messageWithQuestions(task runtime.Task) string {
	message, _, _ := strings.Cut(task.Message, "\n") // A stack trace may follow.
	for _, key := range questionKeys(task) {
		text, _ := prompt.Describe(task.Questions[key])
		message += " [" + key + "] " + terminal.Shorten(terminal.OneLine(text), 60)
	}
	return strings.TrimSpace(message)
}

func questionKeys(task runtime.Task) []string { return slices.Sorted(maps.Keys(task.Questions)) }

func newTasksCommand(a *app) *cobra.Command {
	cmd := newTasksListCommand(a, &cobra.Command{
		Use:     "tasks",
		Short:   "Look after calls that run in the background, and durable runs",
		Example: "meshlite tasks\nmeshlite tasks wait \"$(meshlite call --detach gpu/render)\"",
	})
	list := newTasksListCommand(a, &cobra.Command{
		Use:     "list",
		Short:   "List the tasks, the newest first",
		Example: "meshlite tasks list --json\nmeshlite tasks list --status input_required --address watcher --since 7d",
	})
	cmd.AddCommand(list, newTasksGetCommand(a), newTasksWaitCommand(a), newTasksAnswerCommand(a),
		newTasksSignalCommand(a), newTasksStepsCommand(a), newTasksCancelCommand(a))
	return cmd
}

// defaultTaskLimit is how many tasks are listed, or offered as completions, unless --limit says otherwise.
const defaultTaskLimit = 100

// completeTasks offers the ids of the newest tasks that have one of the statuses, or any if none is given.
func completeTasks(a *app, statuses ...runtime.TaskStatus) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return completions(typed, nil)
		}
		var choices []string
		withRunning(cmd, a, func(ctx context.Context, client *admin.Client) {
			tasks, _ := client.FindTasks(ctx, runtime.TaskFilter{Statuses: statuses, Limit: defaultTaskLimit})
			for _, t := range tasks {
				choices = append(choices, fmt.Sprintf("%s\t%s, %s", t.ID, t.Address, t.Status))
			}
		})
		return completions(typed, choices)
	}
}

var taskStatuses = []string{
	string(runtime.TaskWorking), string(runtime.TaskInputRequired),
	string(runtime.TaskCompleted), string(runtime.TaskFailed), string(runtime.TaskCancelled),
}

type tasksListCommand struct {
	*app
	statuses        []string
	address, caller string
	since           time.Duration
	limit           int
	asJSON          bool
}

// newTasksListCommand makes cmd, which has only its help so far, a [tasksListCommand].
func newTasksListCommand(a *app, cmd *cobra.Command) *cobra.Command {
	c := &tasksListCommand{app: a}
	cmd.Args = argsBetween(0, 0)
	cmd.RunE = runE(func(ctx context.Context, args []string) error {
		if c.asJSON && !cmd.Flags().Changed("limit") {
			c.limit = 0 // A script must not miss a task.
		}
		return c.run(ctx, args)
	})
	flags := cmd.Flags()
	flags.StringSliceVar(&c.statuses, "status", nil, "only those with this `status`: "+strings.Join(taskStatuses, ", ")+" (repeatable)")
	flags.StringVar(&c.address, "address", "", "only those of the tools that fit this `pattern`, or of this source")
	flags.StringVar(&c.caller, "caller", "", "only those of the identities that fit this `pattern`")
	flags.Var(durationFlag{&c.since}, "since", "only those created in the last so long")
	flags.IntVarP(&c.limit, "limit", "n", defaultTaskLimit, "how many to show, or 0 for all, which is the default with --json")
	addJSONFlag(cmd, &c.asJSON)
	_ = cmd.RegisterFlagCompletionFunc("status", cobra.FixedCompletions(taskStatuses, cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.RegisterFlagCompletionFunc("address", a.completeAddress)
	return cmd
}

func (c *tasksListCommand) run(ctx context.Context, _ []string) error {
	filter, err := c.filter()
	if err != nil {
		return err
	}
	var tasks []runtime.Task
	err = c.launcher.WithNode(ctx, daemon.NoSources, func(client *admin.Client) (err error) {
		tasks, err = client.FindTasks(ctx, filter)
		return err
	})
	if err != nil {
		return err
	}
	if c.limit > 0 && len(tasks) > c.limit {
		tasks = tasks[:c.limit]
		defer c.err.Line("There are older tasks too; --limit shows more.")
	}
	shown := taskListing
	if c.statuses != nil || c.address != "" || c.caller != "" || c.since > 0 {
		shown.empty = "There are no such tasks."
	}
	return shown.print(c.app, tasks, c.asJSON)
}

func (c *tasksListCommand) filter() (runtime.TaskFilter, error) {
	filter := runtime.TaskFilter{Address: addressPattern(c.address), Caller: c.caller}
	if c.limit < 0 {
		return filter, usagef("--limit must not be negative")
	}
	if c.limit > 0 {
		filter.Limit = c.limit + 1 // The extra one shows whether any are left out.
	}
	if c.since > 0 {
		filter.Since = time.Now().Add(-c.since)
	}
	for _, typed := range c.statuses {
		var status string
		if err := (choiceFlag{&status, taskStatuses}).Set(typed); err != nil {
			return filter, usagef("--status %q: %w", typed, err)
		}
		filter.Statuses = append(filter.Statuses, runtime.TaskStatus(status))
	}
	return filter, nil
}

type tasksGetCommand struct {
	*app
	asJSON bool
}

func newTasksGetCommand(a *app) *cobra.Command {
	c := &tasksGetCommand{app: a}
	cmd := &cobra.Command{
		Use:               "get ID",
		Aliases:           []string{"show"},
		Short:             "Show a task as it is now, with its open questions or its result",
		Example:           "meshlite tasks get \"$ID\" --json",
		Args:              argsBetween(1, 1),
		ValidArgsFunction: completeTasks(a),
		RunE:              runE(c.run),
	}
	addJSONFlag(cmd, &c.asJSON)
	return cmd
}

func (c *tasksGetCommand) run(ctx context.Context, args []string) error {
	task, err := runOp(ctx, c.app, admin.Task, args[0])
	if err != nil {
		return err
	}
	if c.asJSON {
		return c.out.JSON(task)
	}
	withoutQuestions := task
	withoutQuestions.Questions = nil
	taskListing.printText(c.app, []runtime.Task{withoutQuestions})
	c.printQuestions(task)
	if task.Result == nil {
		return nil
	}
	c.out.Line("")
	err = c.printResult(task.Result, resultFormat{})
	if errors.Is(err, errReported) {
		return nil // the task was shown, whatever its tool said
	}
	return err
}

// printQuestions shows each question whole, since someone is about to decide by it.
func (c *tasksGetCommand) printQuestions(task runtime.Task) {
	for _, key := range questionKeys(task) {
		text, wants := prompt.Describe(task.Questions[key])
		c.out.Line("")
		c.out.Labelled(terminal.Bold, "Question "+terminal.OneLine(key)+":", strings.ReplaceAll(text, "\n", "\n  "))
		c.out.Line("It takes: " + wants)
	}
}

type tasksWaitCommand struct {
	*app
	timeout time.Duration
	format  resultFormat
}

func newTasksWaitCommand(a *app) *cobra.Command {
	c := &tasksWaitCommand{app: a}
	cmd := &cobra.Command{
		Use:   "wait ID",
		Short: "Wait for a task, answer its questions, and print its result",
		Long: `Wait for a task, answer its questions at the prompt, and print its result as 'call' does.
Ctrl-C stops the waiting, and not the task.`,
		Example:           "meshlite tasks wait \"$ID\" --timeout 10m",
		Args:              argsBetween(1, 1),
		ValidArgsFunction: completeTasks(a),
		RunE:              runE(c.run),
	}
	cmd.Flags().Var(durationFlag{&c.timeout}, "timeout", "stop waiting after this long")
	c.format.addFlags(cmd)
	return cmd
}

func (c *tasksWaitCommand) run(ctx context.Context, args []string) error {
	ctx, cancel := withOptionalTimeout(ctx, c.timeout, fmt.Errorf("the task has not finished after %v", c.timeout))
	defer cancel()
	task, err := c.wait(ctx, args[0])
	if err == nil {
		err = taskFailure(task)
	}
	if err != nil {
		if c.format.json {
			c.printJSONFailure(err)
		}
		return err
	}
	return c.printResult(task.Result, c.format)
}

// taskFailure returns why a finished task has no result, or nil if it has one.
func taskFailure(task runtime.Task) error {
	switch {
	case task.Error != nil:
		return task.Error
	case task.RPCError != nil:
		return task.RPCError
	case task.Status != runtime.TaskCompleted:
		return fmt.Errorf("the task was %s", task.Status)
	default:
		return nil
	}
}

func isFinished(task runtime.Task) bool {
	return task.Status != runtime.TaskWorking && task.Status != runtime.TaskInputRequired
}

// wait returns a task once it has finished. It starts a node in the background if the task
// needs one to run or settle it.
func (c *tasksWaitCommand) wait(ctx context.Context, id string) (runtime.Task, error) {
	var task runtime.Task
	err := c.launcher.WithNode(ctx, daemon.NoSources, func(client *admin.Client) (err error) {
		task, _, err = c.followTask(ctx, client, admin.Task, id, admin.Listener{})
		return err
	})
	if err != nil || isFinished(task) {
		return task, err
	}
	client, err := c.launcher.EnsureRunning(ctx)
	if err != nil {
		return task, err
	}
	return c.awaitTask(ctx, client, admin.WaitTask, id, admin.Listener{})
}

// followTask gets a task with op, from the client's node or from the one that replaces it, and
// returns the client to go on with.
func (a *app) followTask(ctx context.Context, client *admin.Client, op admin.Op[string, runtime.Task], id string, listener admin.Listener) (runtime.Task, *admin.Client, error) {
	var task runtime.Task
	client, err := a.launcher.Follow(ctx, client, func(client *admin.Client) (err error) {
		task, err = op.Stream(ctx, client, id, listener)
		return err
	})
	return task, client, err
}

// awaitTask returns a task once it has finished, and puts its questions to the prompt meanwhile.
// wait is [admin.WaitTask], or [admin.FollowTask] with a listener.
func (a *app) awaitTask(ctx context.Context, client *admin.Client, wait admin.Op[string, runtime.Task], id string, listener admin.Listener) (runtime.Task, error) {
	for {
		task, current, err := a.followTask(ctx, client, wait, id, listener)
		if err != nil || isFinished(task) {
			return task, err
		}
		client = current
		// Each answer goes at once, since the others may be long in coming.
		for _, key := range questionKeys(task) {
			client, err = a.answerAtPrompt(ctx, client, task, key)
			if err != nil {
				return task, err
			}
		}
		if !backoff.Sleep(ctx, answerPause) {
			return task, context.Cause(ctx)
		}
	}
}

// answerPause gives a task a moment to go on after an answer, so that its question is not asked again.
const answerPause = 50 * time.Millisecond

var errUnanswered = errors.New("the task is still waiting for an answer")

// ask puts one of a task's questions to the prompt. At the end of the input it leaves the
// question open, since someone else may answer it.
func (a *app) ask(ctx context.Context, task runtime.Task, key string) (json.RawMessage, error) {
	question := task.Questions[key]
	answer, err := a.newPrompt(task.Address).Ask(ctx, question.Method, question.Params)
	if errors.Is(err, io.EOF) {
		return nil, errUnanswered
	}
	return answer, err
}

// answerAtPrompt returns the client to go on with, since a background node stops while a person thinks.
func (a *app) answerAtPrompt(ctx context.Context, client *admin.Client, task runtime.Task, key string) (*admin.Client, error) {
	answer, err := a.ask(ctx, task, key)
	if err != nil {
		return client, err
	}
	client, err = a.launcher.Follow(ctx, client, func(client *admin.Client) error {
		_, err := admin.AnswerTask.Do(ctx, client, admin.TaskAnswers{ID: task.ID, Answers: map[string]json.RawMessage{key: answer}})
		return err
	})
	if code := tool.CodeOf(err); code == tool.NotFound || code == tool.Conflict {
		a.err.Warnf("the question had closed, so this answer was not used")
		return client, nil
	}
	return client, err
}

type tasksCancelCommand struct{ *app }

func newTasksCancelCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:               "cancel ID",
		Short:             "Cancel a task and its tool",
		Example:           "meshlite tasks cancel \"$ID\"",
		Args:              argsBetween(1, 1),
		ValidArgsFunction: completeTasks(a),
		RunE:              runE(tasksCancelCommand{a}.run),
	}
}

func (c tasksCancelCommand) run(ctx context.Context, args []string) error {
	task, err := runOp(ctx, c.app, admin.CancelTask, args[0])
	if err != nil {
		return err
	}
	if task.Status == runtime.TaskCompleted || task.Status == runtime.TaskFailed {
		c.err.Printf("The task had already %s.\n", task.Status)
	} else {
		c.err.Line("Cancelled.")
	}
	return nil
}
