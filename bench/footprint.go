package main

import (
	"errors"
	"os"
	"time"
)

func init() {
	register(suite{name: "footprint", about: "Start-up time, idle memory and size", order: 45, run: benchFootprint})
}

// A footprint is that of one start.
type footprint struct {
	startUp time.Duration
	idle    int64
}

func benchFootprint(b *bench) error {
	const stripped = "-ldflags=-s -w"
	cli, cliErr := b.build("cmd/meshlite", nil, stripped)
	smallest, smallestErr := b.build("bench/smallest", nil, stripped)
	if err := errors.Join(cliErr, smallestErr); err != nil {
		return err
	}
	startCLI := func() (daemon, error) { return b.serve(cli, echoConfig()) }
	startSmallest := func() (daemon, error) {
		dir, err := b.tempDir()
		if err != nil {
			return daemon{}, err
		}
		return b.startDaemon(nil, func(address string) []string { return []string{smallest, address, dir} })
	}
	samples, err := interleave(b, "starts", scaled(b, 5, 1),
		func() (footprint, error) { return b.footprintOf(startCLI) },
		func() (footprint, error) { return b.footprintOf(startSmallest) })
	if err != nil {
		return err
	}
	t := b.table("Start-up runs from `exec`, with a new data folder, to the reply of the first tool call over HTTP. "+
		"Memory is the resident size half a second later. Binaries are built with `-ldflags='-s -w'`.",
		"Program", "Start-up", "Idle memory", "Binary")
	for i, program := range []struct{ name, path string }{{"`meshlite serve` with one stdio server", cli}, {"`bench/smallest`, with one Go tool", smallest}} {
		file, err := os.Stat(program.path)
		if err != nil {
			return err
		}
		t.row(program.name, duration(medianOf(samples[i], func(f footprint) time.Duration { return f.startUp })),
			byteSize(medianOf(samples[i], func(f footprint) int64 { return f.idle })), byteSize(file.Size()))
	}
	return nil
}

func (b *bench) footprintOf(start func() (daemon, error)) (f footprint, err error) {
	err = b.scoped(func() error {
		began := time.Now()
		d, err := start()
		if err != nil {
			return err
		}
		if err := b.newClient(d.url(), modern).echo(b.ctx, "tools__echo", []byte("first")); err != nil {
			return err
		}
		f.startUp = time.Since(began)
		time.Sleep(500 * time.Millisecond)
		f.idle, err = d.memory("VmRSS")
		return err
	})
	return f, err
}
