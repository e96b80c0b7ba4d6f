package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	meshlite "github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

func init() {
	register(suite{name: "soak", about: "Ten minutes of mixed load", order: 49, onRequest: true, run: benchSoak})
}

// A soak is two nodes in this process, and all that is done to them.
type soak struct {
	*bench
	near, far *meshlite.Node
	url       string
	conn      atomic.Pointer[net.Conn] // the link's latest

	calls, refusals atomic.Int64
}

// A soakSample is what the process holds between two periods of load.
type soakSample struct {
	heap, goroutines, files float64
}

func benchSoak(b *bench) error {
	s := &soak{bench: b}
	if err := s.start(); err != nil {
		return err
	}
	const periods = 10
	period := scaled(b, time.Minute, 500*time.Millisecond)
	workloads := s.workloads()
	t := b.table("Two nodes serve HTTP clients of both eras, a stdio server, a stateful plugin, 1 MiB calls and timeouts. "+
		"Meanwhile the link is cut, the server restarts, tools come and go, and clients connect and leave. A reading follows each minute of load.",
		"Median of the readings", "Live heap and stacks", "Goroutines", "Open files")
	var readings []soakSample
	for range periods {
		if err := s.work(workloads, period); err != nil {
			return err
		}
		r, err := s.sample()
		if err != nil {
			return err
		}
		readings = append(readings, r)
		b.progress("%q", r.cells())
	}
	early := medianSample(readings[1:4])
	late := medianSample(readings[periods-3:])
	t.row(append([]string{"Second to fourth"}, early.cells()...)...)
	t.row(append([]string{"Last three"}, late.cells()...)...)
	b.note("%s calls succeeded. %s found the link or the server down, and were refused as not run.", whole(s.calls.Load()), whole(s.refusals.Load()))
	b.atMost("Heap, late ÷ early", late.heap/early.heap, 1.1)
	b.atMost("Goroutines, late ÷ early", late.goroutines/early.goroutines, 1.1)
	b.atMost("Open files, late ÷ early", late.files/early.files, 1.1)
	return nil
}

func medianSample(readings []soakSample) soakSample {
	return soakSample{
		heap:       medianOf(readings, func(r soakSample) float64 { return r.heap }),
		goroutines: medianOf(readings, func(r soakSample) float64 { return r.goroutines }),
		files:      medianOf(readings, func(r soakSample) float64 { return r.files }),
	}
}

func (r soakSample) cells() []string {
	return []string{byteSize(r.heap), whole(r.goroutines), whole(r.files)}
}

func (s *soak) start() error {
	module, err := s.build("examples/plugins/notes", []string{"GOOS=wasip1", "GOARCH=wasm"}, "-buildmode=c-shared")
	if err != nil {
		return err
	}
	echo := childArgs("stdio-echo")
	s.far, err = s.startNode(meshlite.Config{
		Name: "far", Mesh: exporting(),
		Servers: map[string]meshlite.Server{"tools": {Command: echo[0], Args: echo[1:], Settings: tool.Settings{Retry: []string{"*"}}}},
	}, map[string]tool.Handler{"go/echo": echoTool, "go/slow": slowEcho})
	if err != nil {
		return err
	}
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil {
			s.conn.Store(&conn)
		}
		return conn, err
	}
	s.near, err = s.startNode(meshlite.Config{Name: "near", Mesh: meshlite.Mesh{Dial: dial}}, nil)
	if err != nil {
		return err
	}
	server := httptest.NewServer(s.near.Handler())
	s.cleanup(server.Close)
	s.url = server.URL
	return errors.Join(s.far.AddPlugin(s.ctx, "notes", meshlite.Plugin{Path: module, Allow: meshlite.Allow{State: true}}), s.joinNodes(s.near, s.far))
}

// A workload is done over and over, with a pause between.
type workload struct {
	rival
	pause time.Duration
}

func (s *soak) workloads() []workload {
	text := bytes.Repeat([]byte("x"), 256)
	client := s.newClient(s.url, modern)
	overHTTP := rival{"modern client", func(ctx context.Context, _ int) error { return client.echo(ctx, peerEcho, text) }}
	return []workload{
		{overHTTP, 0},
		{nodeEcho("small call", s.near, "far/go/echo", payload(256)), 0},
		{nodeEcho("large call", s.near, "far/go/echo", payload(1<<20)), 20 * time.Millisecond},
		{rival{"legacy client", s.clientSession(s.newClient(s.url, legacy), text)}, 10 * time.Millisecond},
		{rival{"plugin", s.keepNote}, time.Millisecond},
		{rival{"timeout", s.timeOut}, time.Millisecond},
		{rival{"changing tools", s.changeTools}, 200 * time.Millisecond},
		{rival{"cut", s.cut}, scaled(s.bench, 7*time.Second, 300*time.Millisecond)},
		{rival{"restart", func(ctx context.Context, _ int) error { return s.far.Restart(ctx, "tools") }}, scaled(s.bench, 11*time.Second, 400*time.Millisecond)},
	}
}

func (s *soak) cut(context.Context, int) error {
	(*s.conn.Load()).Close() // it may be closed already
	return nil
}

// clientSession is a whole MCP session.
func (s *soak) clientSession(client *mcpClient, text []byte) func(context.Context, int) error {
	return func(ctx context.Context, _ int) error {
		if err := client.connect(ctx); err != nil {
			return err
		}
		return cmp.Or(client.echo(ctx, peerEcho, text), client.disconnect(ctx))
	}
}

func (s *soak) keepNote(ctx context.Context, _ int) error {
	note := json.RawMessage(`{"text":"soak"}`)
	var added struct {
		ID int `json:"id"`
	}
	for _, step := range []struct {
		address   string
		arguments any
	}{{"far/notes/add", note}, {"far/notes/remove", &added}} {
		result, err := s.near.Call(ctx, step.address, step.arguments)
		if err == nil {
			err = result.Decode(&added)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *soak) timeOut(ctx context.Context, _ int) error {
	ctx, cancel := context.WithTimeout(ctx, toolTime/20)
	defer cancel()
	if _, err := s.near.Call(ctx, "far/go/slow", payload(256)); tool.CodeOf(err) != tool.Timeout {
		return fmt.Errorf("a slow call ended with %w", err)
	}
	return nil
}

func (s *soak) changeTools(ctx context.Context, _ int) error {
	source := fmt.Sprint("passing", s.calls.Load())
	err := meshlite.AddFunc(s.far, source+"/name", "", func(context.Context, struct{}) (string, error) { return source, nil })
	time.Sleep(100 * time.Millisecond) // for the other node to hear of it
	return errors.Join(err, s.far.Remove(ctx, source))
}

// work runs every workload at once for a period. Any failure but a refusal ends the soak.
func (s *soak) work(workloads []workload, period time.Duration) error {
	over, cancel := context.WithTimeout(s.ctx, period)
	defer cancel()
	group, over := errgroup.WithContext(over)
	for _, c := range workloads {
		group.Go(func() error {
			for {
				select {
				case <-over.Done():
					return s.ctx.Err()
				case <-time.After(c.pause):
				}
				switch err := c.call(s.ctx, 0); {
				case err == nil:
					s.calls.Add(1)
				case refused(err):
					s.refusals.Add(1)
				default:
					return fmt.Errorf("%s: %w", c.name, err)
				}
			}
		})
	}
	return group.Wait()
}

// refused reports whether a call found the link or its source down, and did not run.
// It reads the text, which is all that an HTTP client's error has.
func refused(err error) bool {
	return strings.Contains(err.Error(), string(tool.Unavailable)) && strings.Contains(err.Error(), string(tool.NotRun))
}

func (s *soak) sample() (soakSample, error) {
	time.Sleep(2 * toolTime) // for the slow tool's last calls
	files, err := os.ReadDir("/dev/fd")
	return soakSample{float64(liveBytes()), float64(runtime.NumGoroutine()), float64(len(files))}, err
}
