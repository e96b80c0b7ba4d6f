package main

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

// pollEvery is how often the configuration file is read. Polling sees what file events
// miss: a replaced file, a swapped symbolic link, and a network file system.
const pollEvery = 250 * time.Millisecond

// A configWatch says when to read the configuration again.
type configWatch struct {
	path    string
	applied []byte
	hangups chan os.Signal
}

// watchConfig must come before the first reading, so that no change is missed.
func watchConfig(path string) *configWatch {
	w := &configWatch{path: path, hangups: make(chan os.Signal, 1)}
	w.applied = w.read()
	signal.Notify(w.hangups, syscall.SIGHUP)
	return w
}

// read leaves alone a pipe, which can be read only once, and leaves errors to the reader.
func (w *configWatch) read() []byte {
	if info, err := os.Stat(w.path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	data, _ := os.ReadFile(w.path)
	return data
}

// run calls reload at each SIGHUP and each change, until ctx ends. It waits for the file
// to stay the same for a poll, and not to be empty, since an editor may be writing it.
func (w *configWatch) run(ctx context.Context, reload func()) {
	poll := time.NewTicker(pollEvery)
	defer poll.Stop()
	last := w.applied
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.hangups:
			w.applied = w.read()
			reload()
		case <-poll.C:
			now := w.read()
			if len(now) > 0 && bytes.Equal(now, last) && !bytes.Equal(now, w.applied) {
				w.applied = now
				reload()
			}
			last = now
		}
	}
}

func (s *service) reload(ctx context.Context) {
	cfg, err := s.readConfig()
	if err != nil {
		s.log.Error("the configuration was not reloaded, and the old one keeps serving", "error", err)
		return
	}
	s.warnAbout(cfg)
	s.level.Set(logLevel(cfg.Log))
	changes, err := s.node.Reload(ctx, cfg.Config)
	if err != nil {
		if ctx.Err() == nil {
			s.log.Error("the configuration was not fully reloaded", "error", err)
		}
		return
	}
	s.log.Info("reloaded the configuration", "added", changes.Added, "changed", changes.Changed, "removed", changes.Removed)
	if keys := slices.Concat(changes.NeedRestart, needRestart(s.cfg, cfg)); len(keys) > 0 {
		s.log.Warn("some changes take effect only at the next start", "keys", keys)
	}
}

func needRestart(old, cfg runtime.ConfigFile) (keys []string) {
	if old.Listen != cfg.Listen {
		keys = append(keys, "listen")
	}
	if old.MonitorListen != cfg.MonitorListen {
		keys = append(keys, "monitorListen")
	}
	if (old.TLS == runtime.TLS{}) != (cfg.TLS == runtime.TLS{}) {
		keys = append(keys, "tls")
	}
	if old.Log.Format != cfg.Log.Format {
		keys = append(keys, "log.format")
	}
	return keys
}
