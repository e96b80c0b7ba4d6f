// Meshlite serves WASM plugins, MCP servers and the tools of other nodes on one MCP
// endpoint. Run "meshlite help" for its commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/terminal"
)

// An app is what every command shares.
type app struct {
	in       *terminal.Input
	out, err *terminal.Writer

	// hurry ends at the second interrupt, which cuts a graceful stop short.
	hurry context.Context

	configFlag, dataDirFlag string

	// understood is set once the command line has been accepted.
	understood bool
}

func main() { os.Exit(run()) }

func run() int {
	ctx, hurry := interrupts()
	a := &app{in: terminal.NewInput(os.Stdin), out: terminal.NewWriter(os.Stdout), err: terminal.NewWriter(os.Stderr), hurry: hurry}
	cmd, err := a.rootCommand().ExecuteContextC(ctx)
	if err == nil {
		err = a.out.Err()
	}
	a.err.Clear()
	if err == nil {
		return 0
	}
	_, misused := errors.AsType[usageError](err)
	misused = misused || !a.understood
	if !errors.Is(err, errReported) && !errors.Is(a.out.Err(), syscall.EPIPE) {
		a.err.Labelled(terminal.Red, "meshlite:", err.Error())
		if misused {
			a.err.Printf("Run '%s --help' for usage.\n", cmd.CommandPath())
		}
	}
	if misused {
		return 2
	}
	return 1
}

var (
	errInterrupted = errors.New("interrupted")

	// errReported fails a command that has already said why.
	errReported = errors.New("failed")
)

// A usageError is a mistake in the command line, and gives exit status 2.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// interrupts returns contexts that end at the first and the second interrupt. A third
// ends the process.
func interrupts() (first, second context.Context) {
	// A closed pipe fails the write, rather than ending the process with its children still running.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	first, endFirst := context.WithCancelCause(context.Background())
	second, endSecond := context.WithCancelCause(context.Background())
	go func() {
		<-signals
		endFirst(errInterrupted)
		<-signals
		endSecond(errInterrupted)
		signal.Stop(signals)
	}()
	return first, second
}

func (a *app) warnf(format string, args ...any) {
	a.err.Labelled(terminal.Yellow, "warning:", fmt.Sprintf(format, args...))
}
