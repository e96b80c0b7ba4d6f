package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meshlite/meshlite/tool"
)

func init() {
	register(suite{name: "plugin-load", about: "Loading a Go plugin, and keeping it idle", order: 52, run: pluginLoad})
}

func pluginLoad(b *bench) error {
	module, err := b.buildGuest("echo")
	if err != nil {
		return err
	}
	cache, err := b.tempDir()
	if err != nil {
		return err
	}
	if _, err := b.timeLoad(module, cache); err != nil {
		return err
	}
	samples, err := interleave(b, "loading", b.rounds,
		func() (loadTimes, error) { return b.timeLoad(module, "") },
		func() (loadTimes, error) { return b.timeLoad(module, cache) })
	if err != nil {
		return err
	}
	t := b.table(fmt.Sprintf("A Go plugin of %s on a new host", byteSize(len(module))), "Cache", "Tools listed after", "First call answered after")
	var answered [2]time.Duration
	for i, name := range []string{"cold", "warm"} {
		answered[i] = medianOf(samples[i], func(s loadTimes) time.Duration { return s.answered })
		t.row(name, duration(medianOf(samples[i], func(s loadTimes) time.Duration { return s.listed })), duration(answered[i]))
	}
	b.atLeast("Cold load over cached, to the first answer", float64(answered[0])/float64(answered[1]), 5)
	return b.idleInstances(module, cache)
}

type loadTimes struct{ listed, answered time.Duration }

func (b *bench) timeLoad(module []byte, cacheDir string) (times loadTimes, err error) {
	err = b.scoped(func() error {
		began := time.Now()
		p, err := b.hostPlugin(module, cacheDir)
		if err != nil {
			return err
		}
		times.listed = time.Since(began)
		err = p.greet(b.ctx, nil)
		times.answered = time.Since(began)
		return err
	})
	return times, err
}

// idleInstances measures what each instance after the first adds, since the first brings the code.
func (b *bench) idleInstances(module []byte, cacheDir string) error {
	const instances = 33
	p, err := b.hostPlugin(module, cacheDir)
	if err == nil {
		err = p.greet(b.ctx, nil)
	}
	if err != nil {
		return err
	}
	linear, heap := p.host.Stats().Memory, liveBytes()
	calls, ctx := errgroup.WithContext(b.ctx)
	all := gathering{make(chan struct{}, instances), make(chan struct{})}
	for range instances {
		calls.Go(func() error { return p.greet(ctx, all) })
	}
	err = b.await("a call in each instance", func() bool { return len(all.arrived) == instances || ctx.Err() != nil })
	close(all.leave)
	if err := errors.Join(err, calls.Wait()); err != nil {
		return err
	}
	stats := p.host.Stats()
	if stats.Instances != instances {
		return fmt.Errorf("%d instances are idle, not %d", stats.Instances, instances)
	}
	eachLinear, eachHeap := int64(stats.Memory-linear)/(instances-1), (liveBytes()-heap)/(instances-1)
	b.table("An idle instance of it, after a call with JSON arguments", "Guest memory", "Host heap", "In all").
		row(byteSize(eachLinear), byteSize(eachHeap), byteSize(eachLinear+eachHeap))
	b.atMost("MB held by an idle Go instance", float64(eachLinear+eachHeap)/1e6, 5)
	return nil
}

// A gathering holds each call at its progress report, so that every call needs an instance of its own.
type gathering struct{ arrived, leave chan struct{} }

func (g gathering) Notify(tool.Method, json.RawMessage) {
	g.arrived <- struct{}{}
	<-g.leave
}

func (gathering) Ask(context.Context, tool.Method, json.RawMessage) (json.RawMessage, error) {
	return nil, errors.ErrUnsupported
}
