package main

import (
	"context"
	"time"
)

// retryPause is the time between two looks at another process.
const retryPause = 50 * time.Millisecond

// withLimit is [context.WithTimeoutCause], where zero means no limit.
func withLimit(ctx context.Context, limit time.Duration, late error) (context.Context, context.CancelFunc) {
	if limit == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, limit, late)
}

func pause(ctx context.Context) error { return sleep(ctx, retryPause) }

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// busy tells a person at the terminal why a wait is long, until done is called.
func (a *app) busy(reason string) (done func()) {
	if !a.err.IsTerminal() {
		return func() {}
	}
	shown := make(chan struct{})
	timer := time.AfterFunc(500*time.Millisecond, func() {
		a.err.Transient(reason)
		close(shown)
	})
	return func() {
		if !timer.Stop() {
			<-shown
			a.err.Clear()
		}
	}
}
