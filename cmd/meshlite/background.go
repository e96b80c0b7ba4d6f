package main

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

	"github.com/meshlite/meshlite/internal/admin"
	"github.com/meshlite/meshlite/runtime"
)

const (
	backgroundFlag = "background"

	// lingerTime lets a background node outlast an editor that is only restarting.
	lingerTime = 2 * time.Second
	// firstClientTime is how long it waits for the command that started it.
	firstClientTime = 30 * time.Second
)

func backgroundLogPath(dataDir string) string { return filepath.Join(dataDir, "node.log") }

// lasting returns a client of a node that outlasts this command. If none is running it
// starts one in the background, and passes serveFlags to it.
func (a *app) lasting(ctx context.Context, serveFlags ...string) (*admin.Client, error) {
	cfg, cfgErr := a.readConfig()
	var started *admin.Client
	client, err := a.reach(ctx, cfg.DataDir, passing, func() (err error) {
		if cfgErr != nil {
			return cfgErr
		}
		a.printWarnings(cfg)
		if err := a.ensureDataDir(); err != nil {
			return err
		}
		started, err = a.startBackground(ctx, cfg.DataDir, serveFlags)
		return err
	})
	if client == nil {
		return started, err
	}
	if len(serveFlags) > 0 && client.Info.Role == admin.Serving {
		a.warnf("a node is already running, so %s has no effect", strings.Join(serveFlags, " "))
	}
	return client, err
}

// startBackground returns once a node answers, be it this one or a rival command's.
func (a *app) startBackground(ctx context.Context, dataDir string, serveFlags []string) (*admin.Client, error) {
	child, err := a.backgroundCommand(dataDir, serveFlags)
	if err != nil {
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

	for { // the child's own waits are bounded
		exited := len(exit) > 0
		client, err := admin.Connect(ctx, dataDir)
		switch {
		case err == nil && !passing(client.Info), err != nil && !errors.Is(err, admin.ErrNoNode):
			return client, err
		case exited:
			said, _ := io.ReadAll(io.NewSectionReader(log, logStart, 64<<10))
			return nil, fmt.Errorf("the node did not start (%v):\n%s", child.ProcessState, strings.TrimSpace(string(said)))
		}
		if err := pause(ctx); err != nil {
			return nil, err
		}
	}
}

func (a *app) backgroundCommand(dataDir string, serveFlags []string) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	child := exec.Command(self, append([]string{"serve", "--" + backgroundFlag, "--data-dir", dataDir}, serveFlags...)...)
	if a.configFlag != "" {
		child.Args = append(child.Args, "--config", a.configFlag)
	}
	child.SysProcAttr = detached()
	return child, makeDataDir(dataDir)
}

// awaitDisuse returns when a background node has no client and no task left, or ctx ends.
func awaitDisuse(ctx context.Context, node *runtime.Node, server *admin.Server) {
	for pause(ctx) == nil {
		idle, used := server.Idle()
		if (used && idle > lingerTime || idle > firstClientTime) && node.Status().Tasks == 0 {
			return
		}
	}
}
