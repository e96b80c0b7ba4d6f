package main

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/meshlite/meshlite/runtime"
)

var (
	logFormats = []string{"text", "json"}
	logLevels  = []string{"debug", "info", "warn", "error"}
)

func checkLog(settings runtime.Log) error {
	if settings.Format != "" && !slices.Contains(logFormats, settings.Format) {
		return fmt.Errorf(`the log format must be "text" or "json", not %q`, settings.Format)
	}
	if settings.Level != "" && !slices.Contains(logLevels, strings.ToLower(settings.Level)) {
		return fmt.Errorf(`the log level must be "debug", "info", "warn" or "error", not %q`, settings.Level)
	}
	return nil
}

func logLevel(settings runtime.Log) (level slog.Level) {
	_ = level.UnmarshalText([]byte(settings.Level)) // "" leaves it at info
	return level
}

// newLogger returns a logger whose level can be changed through the variable.
func newLogger(to io.Writer, settings runtime.Log, level *slog.LevelVar) *slog.Logger {
	level.Set(logLevel(settings))
	if settings.Format == "json" {
		return slog.New(slog.NewJSONHandler(to, &slog.HandlerOptions{Level: level}))
	}
	return slog.New(slog.NewTextHandler(to, &slog.HandlerOptions{Level: level}))
}

// maxLogFile bounds the log of a background node, which nothing else would rotate.
const maxLogFile = 8 << 20

// A cappedFile is a log file that starts again when it is full. It must be open for appending.
type cappedFile struct {
	mu   sync.Mutex
	file *os.File
	path string
}

func (c *cappedFile) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if info, err := c.file.Stat(); err == nil && info.Size() > maxLogFile {
		_ = os.Truncate(c.path, 0) // a log that cannot be cut is still worth writing
	}
	return c.file.Write(p)
}
