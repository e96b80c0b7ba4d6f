package daemon

import (
	"bytes"
	"context"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/meshlite/meshlite/runtime"
)

// configPollInterval is how often the configuration file is read. Polling sees what file events
// miss: a replaced file, a swapped symbolic link, and a network file system.
const configPollInterval = 250 * time.Millisecond

// A configWatcher says when to read the configuration again.
type configWatcher struct {
	path    string
	applied []byte // the file's content at the last reload
	hangups chan os.Signal
}

// newConfigWatcher must be called before the configuration is first read, so that no change is missed.
func newConfigWatcher(path string) *configWatcher {
	w := &configWatcher{path: path, hangups: make(chan os.Signal, 1)}
	w.applied = w.read()
	signal.Notify(w.hangups, syscall.SIGHUP)
	return w
}

// read returns the file's content. It returns nil for a pipe, which can be read only once,
// and for an error, which is for a reload to report.
func (w *configWatcher) read() []byte {
	if info, err := os.Stat(w.path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	data, _ := os.ReadFile(w.path)
	return data
}

// run calls reload at each SIGHUP and each change, until ctx ends. It waits for the file
// to stay the same for a poll, and not to be empty, since an editor may be writing it.
//
// A reload may wait for a source to start. The next one ends that wait, and so is never held up.
func (w *configWatcher) run(ctx context.Context, reload func(context.Context)) {
	poll := time.NewTicker(configPollInterval)
	defer poll.Stop()
	endWait := func() {}
	defer func() { endWait() }()
	restart := func() {
		endWait()
		endWait = inBackground(ctx, reload)
	}
	previous := w.applied
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.hangups:
			w.applied = w.read()
			restart()
		case <-poll.C:
			current := w.read()
			settled := len(current) > 0 && bytes.Equal(current, previous)
			if settled && !bytes.Equal(current, w.applied) {
				w.applied = current
				restart()
			}
			previous = current
		}
	}
}

// inBackground calls work on a goroutine. The result cancels its context, and waits for it to return.
func inBackground(ctx context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(ctx)
	}()
	return func() {
		cancel()
		<-done
	}
}

func (s *service) reload(ctx context.Context) {
	cfg, err := s.loadConfig()
	if err != nil {
		s.node.RecordFailedReload(err)
		s.log.Error("the configuration was not reloaded, and the old one keeps serving", "error", err)
		return
	}
	s.showWarnings(cfg.Warnings)
	s.level.Set(logLevel(cfg.Log))
	changes, err := s.node.Reload(ctx, cfg.Config)
	if err != nil {
		if ctx.Err() == nil {
			s.log.Error("the configuration was not fully reloaded", "error", err)
		}
		return
	}
	s.log.Info("reloaded the configuration", "added", changes.Added, "changed", changes.Changed, "removed", changes.Removed)
	if len(changes.Schedules) > 0 {
		s.log.Info("reloaded the schedules that differ", "schedules", changes.Schedules)
	}
	if keys := slices.Concat(changes.NeedRestart, needRestart(s.cfg, cfg)); len(keys) > 0 {
		s.log.Warn("some changes take effect only at the next start", "keys", keys)
	}
}

// needRestart returns the program's own keys that have changed, and that a reload cannot apply.
func needRestart(old, cfg runtime.ConfigFile) (keys []string) {
	if old.Listen != cfg.Listen {
		keys = append(keys, "listen")
	}
	if old.MonitorListen != cfg.MonitorListen {
		keys = append(keys, "monitorListen")
	}
	if usesTLS(old.TLS) != usesTLS(cfg.TLS) {
		keys = append(keys, "tls")
	}
	if old.Log.Format != cfg.Log.Format {
		keys = append(keys, "log.format")
	}
	return keys
}
