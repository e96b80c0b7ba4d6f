package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/admin"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/config"
	"github.com/meshlite/meshlite/internal/backoff"
)

// BackgroundFlag is the hidden flag of "meshlite serve" that sets [Options.Background].
const BackgroundFlag = "background"

const (
	// idleTimeout is how long a background node stays after its last client, which may be
	// an editor that is only restarting.
	idleTimeout = 2 * time.Second
	// firstClientTimeout is how long it waits for the command that started it.
	firstClientTimeout = 30 * time.Second
	// successorTimeout is how long a command leaves the store to a "meshlite serve" that may be
	// waiting for it, before it starts another background node.
	successorTimeout = 10 * processPollInterval
)

func backgroundLogPath(dataDir string) string { return filepath.Join(dataDir, "node.log") }

// EnsureRunning returns a client of a node that outlives this command. If none is running it
// starts one in the background, and passes serveFlags to it.
func (l *Launcher) EnsureRunning(ctx context.Context, serveFlags ...string) (*admin.Client, error) {
	cfg, cfgErr := l.Config.Read()
	var started *admin.Client
	running, err := l.connectOrOpen(ctx, cfg.DataDir, stopsSoon, func() (err error) {
		if cfgErr != nil {
			return cfgErr
		}
		l.Stderr.Warn(cfg.Warnings...)
		if err := l.EnsureDataDir(); err != nil {
			return err
		}
		started, err = l.startBackground(ctx, cfg.DataDir, serveFlags)
		return err
	})
	if err != nil {
		return nil, err
	}
	if running == nil {
		return started, nil
	}
	if len(serveFlags) > 0 && running.Info.Role == admin.Serving {
		l.Stderr.Warnf("a node is already running, so %s has no effect", strings.Join(serveFlags, " "))
	}
	return running, nil
}

// startBackground starts a background process, and returns once a node answers. That may be
// the node of another command, which won the race for the store.
func (l *Launcher) startBackground(ctx context.Context, dataDir string, serveFlags []string) (*admin.Client, error) {
	child, err := l.backgroundCommand(dataDir, serveFlags)
	if err != nil {
		return nil, err
	}
	if err := config.MakeDataDir(dataDir); err != nil {
		return nil, err
	}
	log, err := os.OpenFile(backgroundLogPath(dataDir), os.O_CREATE|os.O_APPEND|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	logStart, _ := log.Seek(0, io.SeekEnd) // at worst, more of the log is shown
	child.Stderr = log
	if err := child.Start(); err != nil {
		return nil, fmt.Errorf("start a node: %w", err)
	}
	exit := make(chan error, 1)
	go func() { exit <- child.Wait() }()

	// The loop needs no deadline, since the child's own waits are bounded.
	for {
		exited := len(exit) > 0
		client, err := admin.Connect(ctx, dataDir)
		switch {
		case err == nil && !stopsSoon(client.Info):
			return client, nil
		case err != nil && !errors.Is(err, admin.ErrNoNode):
			return nil, err
		case exited && child.ProcessState.Success():
			// It, or the node that won, has already made way for "meshlite serve".
			return l.AwaitNext(ctx, successorTimeout, serveFlags...)
		case exited:
			logged, _ := io.ReadAll(io.NewSectionReader(log, logStart, 64<<10))
			return nil, fmt.Errorf("the node did not start (%v):\n%s", child.ProcessState, strings.TrimSpace(string(logged)))
		}
		if !backoff.Sleep(ctx, processPollInterval) {
			return nil, context.Cause(ctx)
		}
	}
}

func (l *Launcher) backgroundCommand(dataDir string, serveFlags []string) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	args := []string{"serve", "--" + BackgroundFlag, "--data-dir", dataDir}
	args = append(args, serveFlags...)
	if l.Config.File != "" {
		args = append(args, "--config", l.Config.File)
	}
	child := exec.Command(self, args...)
	child.SysProcAttr = detached()
	return child, nil
}

// AwaitNext returns a client of the node that follows one which has stopped. If none has come
// within patience, it does as [Launcher.EnsureRunning] does.
func (l *Launcher) AwaitNext(ctx context.Context, patience time.Duration, serveFlags ...string) (*admin.Client, error) {
	cfg, _ := l.Config.Read() // EnsureRunning reports the error
	began := time.Now()
	vacantSince := began
	for time.Since(vacantSince) < patience && time.Since(began) < turnTimeout {
		if !backoff.Sleep(ctx, processPollInterval) {
			return nil, context.Cause(ctx)
		}
		client, err := admin.Connect(ctx, cfg.DataDir)
		switch {
		case err != nil:
		case stopsSoon(client.Info):
			if client.Info.Draining {
				vacantSince = time.Now()
			}
		default:
			return client, nil
		}
	}
	return l.EnsureRunning(ctx, serveFlags...)
}

// followAttempts keeps a command from starting background nodes for ever if each one dies.
const followAttempts = 5

// Follow calls use, which must be safe to repeat. If that fails because a background node has gone
// idle or made way, it tries again with the next node. It returns the client that it used last.
func (l *Launcher) Follow(ctx context.Context, client *admin.Client, use func(*admin.Client) error) (*admin.Client, error) {
	for attempt := 1; ; attempt++ {
		err := use(client)
		if err == nil || ctx.Err() != nil || client.Info.Role != admin.Background || attempt == followAttempts || l.stays(ctx, client) {
			return client, err
		}
		next, err := l.AwaitNext(ctx, successorTimeout)
		if err != nil {
			return client, err
		}
		client = next
	}
}

// stays reports whether a client's node still holds the data folder, and is not about to stop.
func (l *Launcher) stays(ctx context.Context, client *admin.Client) bool {
	cfg, _ := l.Config.Read() // a running node needs no file
	current, err := admin.Connect(ctx, cfg.DataDir)
	if err != nil {
		return !errors.Is(err, admin.ErrNoNode)
	}
	return current.Info.PID == client.Info.PID && !current.Info.Draining
}

// takeOverAttempts allows for an editor that starts another background node just as one has made way.
const takeOverAttempts = 5

// takeOver has a background node begin to stop. It waits for the node's tasks to end first.
func (l *Launcher) takeOver(ctx context.Context, node *admin.Client, dataDir string) error {
	began := time.Now()
	for announced := false; ; announced = true {
		tasks, err := admin.HandOver.Do(ctx, node, admin.None{})
		switch {
		case err != nil:
			return awaitExit(ctx, node.Info.PID, dataDir, err)
		case tasks == 0:
			l.Stderr.Printf("Taking over from the background node (pid %d).\n", node.Info.PID)
			return nil
		case time.Since(began) > turnTimeout:
			return fmt.Errorf("its tasks are still running after %s", turnTimeout)
		case !announced:
			l.Stderr.Printf("Waiting for the tasks of the background node (pid %d) to end; 'meshlite tasks list' shows them.\n", node.Info.PID)
		}
		if !backoff.Sleep(ctx, 5*processPollInterval) {
			return context.Cause(ctx)
		}
	}
}

// awaitExit returns refusal, unless the node that gave it exits by itself. It may have been about to,
// or be of a release that cannot make way, and whose last editor has just gone.
func awaitExit(ctx context.Context, pid int, dataDir string, refusal error) error {
	// Polling would count as a client, and keep it alive.
	if !backoff.Sleep(ctx, idleTimeout+time.Second) {
		return context.Cause(ctx)
	}
	client, err := admin.Connect(ctx, dataDir)
	if err == nil && client.Info.PID == pid && !client.Info.Draining {
		return fmt.Errorf("it stops after its last editor or task, so close the editors first: %w", refusal)
	}
	return nil
}

// awaitIdle returns when a background node has no client and no task left, when it is to make way
// for another, or when ctx ends.
func (s *service) awaitIdle(ctx context.Context) {
	for backoff.Sleep(ctx, processPollInterval) && !s.admin.HandingOver() {
		idle, used := s.admin.Idle()
		timeout := firstClientTimeout
		if used {
			timeout = idleTimeout
		}
		if idle > timeout && s.node.Status().Tasks == 0 {
			return
		}
	}
}
