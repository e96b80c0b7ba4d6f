package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	goruntime "runtime"
	"sync"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/admin"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/config"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/terminal"
	"github.com/meshlite/meshlite/internal/logqueue"
	"github.com/meshlite/meshlite/runtime"
)

// Options are the flags of "meshlite serve". Each that is set takes the place of the
// configuration's key.
type Options struct {
	Listen        string
	MonitorListen string
	TLS           runtime.TLS
	Log           runtime.Log

	// Background makes the node log to a file, open only the ports that are asked for, and
	// stop after its last client and its last task.
	Background bool
}

func (o Options) apply(cfg *runtime.ConfigFile) {
	cfg.Listen = cmp.Or(o.Listen, cfg.Listen)
	if cfg.Listen == "" && !o.Background {
		cfg.Listen = config.DefaultListen
	}
	cfg.MonitorListen = cmp.Or(o.MonitorListen, cfg.MonitorListen)
	cfg.TLS = cmp.Or(o.TLS, cfg.TLS)
	cfg.Log = runtime.Log{
		Format: cmp.Or(o.Log.Format, cfg.Log.Format),
		Level:  cmp.Or(o.Log.Level, cfg.Log.Level),
	}
}

// A service is a node that "meshlite serve" runs, with its log, ports and admin socket.
type service struct {
	launcher *Launcher
	options  Options
	flags    config.Flags       // which say where to read the configuration
	cfg      runtime.ConfigFile // as it was at the start
	warnings []string           // the latest that were shown

	logQueue *logqueue.Queue // for all that goes to stderr
	log      *slog.Logger
	level    slog.LevelVar
	node     tracedNode
	ports    ports
	admin    *admin.Server // nil until the ports are open
}

// Serve runs a node until ctx ends, a port fails, or a background node is no longer used, and
// then drains it. An end by [terminal.ErrInterrupted] is not an error. The log goes through
// logQueue, which the caller flushes.
func (l *Launcher) Serve(ctx context.Context, options Options, logQueue *logqueue.Queue) error {
	releaseBallast := raiseHeapFloor()
	defer releaseBallast()

	// With the path fixed, a file that goes missing is an error, and not an empty configuration.
	flags := config.Flags{File: l.Config.Path(), DataDir: l.Config.DataDir}
	watcher := newConfigWatcher(cmp.Or(flags.File, config.DefaultFile))

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	s := &service{launcher: l, options: options, flags: flags, logQueue: logQueue, ports: ports{onFailure: stop}}
	err := s.start(ctx)
	if options.Background && errors.Is(err, errAlreadyRunning) {
		return nil // The command that started this process uses that node, or the one after it.
	}
	if err != nil {
		return err
	}
	err = s.open()
	if err == nil {
		err = s.run(ctx, watcher)
	}
	stopErr := s.stop()
	return errors.Join(err, stopErr)
}

// start reads the configuration, sets up the log and starts the node.
func (s *service) start(ctx context.Context) (err error) {
	s.cfg, err = s.loadConfig()
	if err != nil {
		return err
	}
	var logTo io.Writer = s.launcher.Stderr
	if s.options.Background {
		logTo = &cappedFile{file: os.Stderr, path: backgroundLogPath(s.cfg.DataDir)}
	}
	s.log = s.logQueue.Logger(newLogHandler(logTo, s.cfg.Log, &s.level))
	s.cfg.Logger = s.log
	config.AddHooks(&s.cfg.Config) // again, so that they log
	s.showWarnings(s.cfg.Warnings)

	return s.takeDataDir(ctx)
}

// loadConfig reads and checks the configuration, and puts its certificate in use.
func (s *service) loadConfig() (runtime.ConfigFile, error) {
	cfg, err := s.flags.Read()
	if err != nil {
		return cfg, err
	}
	s.options.apply(&cfg)
	config.DisableOwnEndpoint(&cfg)
	if err := checkServing(cfg); err != nil {
		return cfg, err
	}
	return cfg, s.ports.useCertificate(cfg.TLS)
}

var errAlreadyRunning = errors.New("in use by a node that is already running")

// takeDataDir starts the node, unless another is there to stay. A background node is asked to make
// way, except by another background node.
func (s *service) takeDataDir(ctx context.Context) error {
	startNode := func() (err error) {
		s.node, err = s.launcher.startNode(ctx, s.cfg.Config, s.log)
		return err
	}
	for attempt := 0; ; attempt++ {
		other, err := s.launcher.connectOrOpen(ctx, s.cfg.DataDir, stopsSoon, startNode)
		switch {
		case other == nil:
			return err
		case other.Info.Role != admin.Background || s.options.Background || attempt == takeOverAttempts:
			return fmt.Errorf("%s is %w (pid %d)", s.cfg.DataDir, errAlreadyRunning, other.Info.PID)
		}
		if err := s.launcher.takeOver(ctx, other, s.cfg.DataDir); err != nil {
			return fmt.Errorf("%s is in use by a background node (pid %d): %w", s.cfg.DataDir, other.Info.PID, err)
		}
	}
}

// open opens the ports and the admin socket, and says so.
func (s *service) open() error {
	urls, err := s.listen()
	if err != nil {
		return err
	}
	info := admin.Info{Role: admin.Serving, Version: s.launcher.Version, URL: urls.mcp}
	if s.options.Background {
		info.Role = admin.Background
	}
	s.admin = admin.NewServer(s.node.Node, info)
	s.admin.SignIn = urls.signIn
	s.admin.EncryptionKey = s.cfg.Store.EncryptionKey
	if err := s.admin.Listen(s.cfg.DataDir); err != nil {
		if s.options.Background {
			return err
		}
		// Some file systems have no sockets, and the node's HTTP clients need none.
		s.log.Warn("other commands cannot reach this node", "error", err)
	}
	s.announce(urls)
	return nil
}

// run returns at an interrupt, when a port fails, or when a background node is no longer used.
func (s *service) run(ctx context.Context, watcher *configWatcher) error {
	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	goroutines.Go(func() { s.announceSources(ctx) })
	goroutines.Go(func() { watcher.run(ctx, s.reload) })
	if s.options.Background {
		s.awaitIdle(ctx)
	} else {
		<-ctx.Done()
	}
	if cause := context.Cause(ctx); !errors.Is(cause, terminal.ErrInterrupted) {
		return cause
	}
	return nil
}

// stop closes the ports and the socket after the node, since a running call may still need an answer.
func (s *service) stop() error {
	status := s.node.Status()
	if running := status.InFlight - status.Subscriptions; running > 0 {
		s.log.Info("finishing the running calls; interrupt again to stop at once", "calls", running)
	}
	drain, cancel := context.WithTimeout(s.launcher.Abort, s.cfg.Limits.WithDefaults().DrainTimeout)
	defer cancel()
	err := s.node.Shutdown(drain)
	s.ports.close(drain)
	if s.admin != nil {
		s.admin.Close()
	}
	return err
}

// heapFloor is how much garbage may gather between collections, however little is in use.
const heapFloor = 16 << 20

// raiseHeapFloor spares a busy node, whose live heap is a few megabytes, a hundred collections
// a second. The collector counts the ballast, which is never touched and so takes no memory.
// An operator who tunes the collector is left to it.
func raiseHeapFloor() (release func()) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return func() {}
	}
	ballast := make([]byte, heapFloor)
	return func() { goruntime.KeepAlive(ballast) }
}
