package mux

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/hashicorp/yamux"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/mux/internal/frame"
	"github.com/meshlite/meshlite/tool"
)

// fullCall has every field set.
func fullCall() *tool.Call {
	return &tool.Call{
		Method: tool.Complete, Name: "notes/é", Ref: tool.Templates,
		Arguments:      json.RawMessage("{\n \"n\": 1234567890123456789 }"),
		Meta:           json.RawMessage(`{"made":"up"}`),
		Rest:           json.RawMessage(`{"z":null,"a":0}`),
		InputResponses: json.RawMessage(`{"q":{}}`),
		RequestState:   "state",
		Caller: tool.Caller{
			Identity: "token:ci", Groups: []string{"eng"}, Origin: "there", Client: "session", Dir: "/home",
			Tenant:       "acme",
			OnBehalfOf:   &tool.Principal{Identity: "user:ann", Groups: []string{"ops", "eng"}, Tenant: "acme"},
			Capabilities: json.RawMessage(`{"elicitation":{}}`),
			Info:         json.RawMessage(`{"name":"editor"}`),
			RootsVersion: 4,
			LogLevel:     "warning",
			Headers:      map[string][]string{"X-A": {"1", ""}, "X-B": {"2"}},
		},
		Back:         &fakeCaller{},
		WantProgress: true, Timeout: 90 * time.Second, IdempotencyKey: "once",
		Select: tool.Selector{Tags: []string{"gpu", "-canary"}, Version: "^1.2"},
		Trace:  tool.Trace{Parent: "00-ab-cd-01", State: "k=v", Baggage: "b=1"},
		Route:  tool.Route{Address: "b/s/t", Node: "b", Source: "s", Hops: 2, Depth: 3, Locked: true, Detached: true},
	}
}

// A field added to tool.Call fails this test until someone decides whether it crosses a link.
func TestFullCallSetsEveryField(t *testing.T) {
	t.Parallel()
	var wantSet func(name string, value reflect.Value)
	wantSet = func(name string, value reflect.Value) {
		if value.IsZero() {
			t.Errorf("%s is not set", name)
		} else if value.Kind() == reflect.Struct {
			for field, inner := range value.Fields() {
				wantSet(name+"."+field.Name, inner)
			}
		}
	}
	wantSet("Call", reflect.ValueOf(*fullCall()))
}

// asServed returns fullCall as the handler of node a's calls should see it, but for its Back.
func asServed() *tool.Call {
	want := fullCall()
	scope := base64.RawURLEncoding.EncodeToString(publicKey("a")) + "/"
	want.Back = nil
	want.Caller.Identity = "peer:a"
	want.Caller.Groups = nil
	want.Caller.Tenant = ""
	want.Caller.OnBehalfOf = nil
	want.Caller.Dir = ""
	want.Caller.Origin = scope + "token:ci\x00there"
	want.Caller.Client = scope + "session"
	want.Route.Address = ""
	want.Route.Hops = 3
	return want
}

func TestEveryFieldCrosses(t *testing.T) {
	t.Parallel()
	calls := make(chan tool.Call, 1)
	p := pairServing(t, func(_ context.Context, call *tool.Call) (tool.Result, error) {
		calls <- *call
		return tool.Text(""), nil
	})
	must(p.a.Call(t.Context(), fullCall()))(t)
	got := <-calls
	if got.Back == nil {
		t.Error("the way back is missing")
	}
	got.Back = nil
	if !reflect.DeepEqual(&got, asServed()) {
		t.Errorf("got  %+v\nwant %+v", got, *asServed())
	}

	// The same stream must keep nothing of it for the next call.
	must(p.a.Call(t.Context(), &tool.Call{}))(t)
	want := tool.Call{Caller: tool.Caller{Identity: "peer:a", Origin: p.b.parser.Scope}, Route: tool.Route{Hops: 1}}
	if got := <-calls; !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestWhomACallIsForCrossesOnlyIfItIsBelieved(t *testing.T) {
	t.Parallel()
	parser := frame.RequestParser{MayActFor: func(p tool.Principal) bool { return p.Identity != "user:eve" }}
	for i, c := range []struct {
		sent     *tool.Principal
		believed bool
	}{
		{fullCall().Caller.OnBehalfOf, true},
		{&tool.Principal{Identity: "user:ann", Groups: []string{"ops"}, Tenant: "acme"}, true},
		{&tool.Principal{Identity: "user:ann", Groups: []string{"ops"}}, true},
		{nil, false},
		{&tool.Principal{Identity: "user:eve"}, false},
		{&tool.Principal{Identity: "user:ann", Groups: make([]string, 2000)}, false},
	} {
		var got tool.Call
		fields := frame.AppendRequest(nil, &tool.Call{Caller: tool.Caller{OnBehalfOf: c.sent}}, 0)
		must(parser.Parse(frame.Frame{Fields: fields}, &got))(t)
		if believed := got.Caller.OnBehalfOf != nil; believed != c.believed || believed && !reflect.DeepEqual(got.Caller.OnBehalfOf, c.sent) {
			t.Errorf("request %d is on behalf of %+v", i, got.Caller.OnBehalfOf)
		}
	}
}

func TestEveryEndingCrosses(t *testing.T) {
	t.Parallel()
	raw := new(tool.RPCError)
	const rawJSON = `{"message":"no", "code":-32000,"extra":12345678901234567890}`
	check(t, raw.UnmarshalJSON([]byte(rawJSON)))
	failure := &tool.Error{Code: tool.Overloaded, Outcome: tool.NotRun, Source: "s", Node: "n", Message: "busy", RetryAfter: time.Second}
	for name, want := range map[string]callResult{
		"result":         {result: tool.Result{JSON: json.RawMessage("{ \"b\":1,\n\"a\":1e999 }")}},
		"failure":        {result: tool.Failure("no")},
		"input required": {result: tool.Result{JSON: json.RawMessage(`{}`), Type: tool.InputRequired}},
		"task":           {result: tool.Result{JSON: json.RawMessage(`{}`), Type: tool.Task}},
		"our error":      {err: failure},
		"JSON-RPC error": {err: raw},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := pairServing(t, func(context.Context, *tool.Call) (tool.Result, error) { return want.result, want.err })
			if got := call(t.Context(), p.a.Peer, echoCall("{}")); !reflect.DeepEqual(got, want) {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}
}

func TestABadHandlerGivesANamedError(t *testing.T) {
	t.Parallel()
	p := pairServing(t, func(_ context.Context, call *tool.Call) (tool.Result, error) {
		switch string(call.Arguments) {
		case "panic":
			panic("oops")
		case "plain":
			return tool.Result{}, errors.New("disk full")
		case "blank":
			return tool.Result{}, &tool.Error{Code: "made up"}
		case "bad data":
			return tool.Result{}, &tool.RPCError{Data: json.RawMessage("{")}
		}
		return tool.Result{}, nil
	})
	call(t.Context(), p.a.Peer, echoCall("panic")).wantFailure(t, tool.Crashed, tool.Unknown, "oops")
	call(t.Context(), p.a.Peer, echoCall("plain")).wantFailure(t, tool.Crashed, tool.Unknown, "disk full")
	call(t.Context(), p.a.Peer, echoCall("blank")).wantFailure(t, tool.Protocol, tool.Unknown, "no reason")
	call(t.Context(), p.a.Peer, echoCall("bad data")).wantFailure(t, tool.Protocol, tool.Unknown, "not valid JSON")
	call(t.Context(), p.a.Peer, echoCall("nothing")).wantFailure(t, tool.Protocol, tool.Unknown, "empty result")
	call(t.Context(), p.b.Peer, echoCall("{}")).wantFailure(t, tool.NotFound, tool.NotRun, "serves nothing")
}

func TestManyCallsBothWays(t *testing.T) {
	t.Parallel()
	onBothKindsOfStream(t, testManyCallsBothWays)
}

func testManyCallsBothWays(t *testing.T, a side) {
	a.handler = echo
	p := unlinkedPair(t, a, side{handler: echo})
	check(t, p.linkOver(tcpPair(t)))
	var callers sync.WaitGroup
	for caller := range 12 {
		callers.Go(func() {
			peer := []*Peer{p.a.Peer, p.b.Peer}[caller%2]
			for _, size := range []int{10, frame.SmallSize - 40, frame.SmallSize + 1, sharedBatch - 30, pieceSize - 90, pieceSize, pieceSize + 1, 300_000, 2 * windowSize, 10} {
				want := jsonObject(size + caller)
				if got := call(t.Context(), peer, echoCall(want)); got.err != nil || string(got.result.JSON) != want {
					t.Errorf("an echo of %d bytes gave %d and error %v", len(want), len(got.result.JSON), got.err)
				}
			}
		})
	}
	callers.Wait()
	p.awaitAllAcknowledged()
}

func TestCallsLeaveNoStreamOrWorkerBehind(t *testing.T) {
	onBothKindsOfStream(t, func(t *testing.T, caller side) {
		testkit.WithFakeClock(t, func(t *testing.T) {
			g := newGate()
			p := newPair(t, caller, side{handler: g.handle})
			const calls = 50
			idle, busy := idleStreams, idleStreams
			if caller.ownStreams {
				idle, busy = 2, 2+calls
			}
			wantStreams := func(want int) {
				t.Helper()
				synctest.Wait()
				a := p.a.Link().Stats().Streams
				b := p.b.Link().Stats().Streams
				inYamux := p.b.Link().session.NumStreams()
				if a != want || b != want || inYamux != want {
					t.Fatalf("the sides have %d and %d streams, and yamux %d, want %d", a, b, inYamux, want)
				}
			}
			for range calls {
				startCall(t.Context(), p.a.Peer, echoCall("{}"))
			}
			wantStreams(busy)
			close(g.open)
			wantStreams(idle)
			time.Sleep(time.Minute)
			pool := &p.b.Link().workers
			pool.mu.Lock()
			workers := pool.count
			pool.mu.Unlock()
			if workers != 0 {
				t.Errorf("%d workers are left", workers)
			}
			call(t.Context(), p.a.Peer, echoCall("{}")).want(t, "{}")
		})
	})
}

func TestTimeCrossesAsWhatRemains(t *testing.T) {
	testkit.WithFakeClock(t, func(t *testing.T) {
		p := pairServing(t, func(_ context.Context, call *tool.Call) (tool.Result, error) {
			return tool.Result{JSON: []byte(call.Timeout.String())}, nil
		})
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		time.Sleep(3 * time.Second)
		call(ctx, p.a.Peer, &tool.Call{Timeout: time.Minute}).want(t, "7s")
		call(ctx, p.a.Peer, &tool.Call{Timeout: time.Second}).want(t, "1s")
		call(t.Context(), p.a.Peer, &tool.Call{Timeout: -1}).want(t, "0s")
	})
}

func TestCancellationReachesOnlyItsOwnCall(t *testing.T) {
	t.Parallel()
	g := newGate()
	p := pairServing(t, g.handle)
	other := startCall(t.Context(), p.a.Peer, echoCall(`"other"`))
	receive(t, g.entered)
	ctx, cancel := context.WithCancel(t.Context())
	ended := startCall(ctx, p.a.Peer, echoCall("{}"))
	running := receive(t, g.entered)
	cancel()
	receive(t, ended).wantFailure(t, tool.Cancelled, tool.Unknown, "cancelled")
	receive(t, running.Done())
	testkit.Eventually(t, "the cancelled call to be forgotten", func() bool { return p.b.hasOnly(PeerStats{Serving: 1}) })

	// The cancel comes again during the next call.
	next := startCall(t.Context(), p.a.Peer, echoCall(`"next"`))
	receive(t, g.entered)
	p.a.Link().controlQueue.add(frame.NewError(frame.KindCancel, 2, errors.New("late")))
	testkit.Eventually(t, "the late cancel to arrive", func() bool { return p.b.keptReplies() == 1 })
	close(g.open)
	receive(t, next).want(t, `"next"`)
	receive(t, other).want(t, `"other"`)
	call(ctx, p.a.Peer, echoCall("{}")).wantFailure(t, tool.Cancelled, tool.NotRun, "cancelled")
	g.wantRuns(t, 3)
}

func TestAHandlerMayKeepItsContextAndItsCall(t *testing.T) {
	t.Parallel()
	type arguments struct {
		ctx  context.Context
		call *tool.Call
	}
	kept := make(chan arguments, 2)
	p := pairServing(t, func(ctx context.Context, call *tool.Call) (tool.Result, error) {
		kept <- arguments{ctx, call}
		if string(call.Arguments) == `"second"` {
			<-ctx.Done()
		}
		return echo(ctx, call)
	})
	call(t.Context(), p.a.Peer, echoCall(`"first"`)).want(t, `"first"`)
	first := receive(t, kept)

	// The second call may have the same worker, and is cancelled.
	ctx, cancel := context.WithCancelCause(t.Context())
	ended := startCall(ctx, p.a.Peer, echoCall(`"second"`))
	second := receive(t, kept)
	if got := string(first.call.Arguments); got != `"first"` {
		t.Errorf("during the second call, the first has the arguments %s", got)
	}
	cancel(errors.New("only the second"))
	receive(t, ended).wantFailure(t, tool.Cancelled, tool.Unknown, "only the second")
	receive(t, second.ctx.Done())
	wantError(t, context.Cause(second.ctx), "only the second")
	p.awaitAllAcknowledged()

	if got := string(first.call.Arguments); got != `"first"` {
		t.Errorf("after the second call, the first has the arguments %s", got)
	}
	receive(t, first.ctx.Done())
	if cause := context.Cause(first.ctx); cause.Error() != context.Canceled.Error() {
		t.Errorf("the first context ended with %q, want only that its handler returned", cause)
	}
}

func TestAKeptReplyDoesNotKeepItsRequest(t *testing.T) {
	t.Parallel()
	requests := make(chan weak.Pointer[byte], 1)
	p := pairServing(t, func(_ context.Context, call *tool.Call) (tool.Result, error) {
		requests <- weak.Make(&call.Arguments[0])
		return tool.Result{JSON: []byte("{}")}, nil
	})
	s := openStream(t, p.a.Link())
	send(t, s, requestFrame(1, jsonObject(100_000))) // and never acknowledge it
	readReply(t, s).want(t, "{}")
	arguments := receive(t, requests)
	testkit.Eventually(t, "the request to be freed", func() bool {
		runtime.GC()
		return arguments.Value() == nil
	})
	if kept := p.b.keptReplies(); kept != 1 {
		t.Errorf("%d replies are kept, want 1", kept)
	}
}

func TestALinkNeedsNoBudget(t *testing.T) {
	t.Parallel()
	p := unlinkedPair(t, side{}, side{})
	p.b.endpoint = must(NewEndpoint(Config{Key: testKey("b")}))(t)
	p.b.Peer = p.b.endpoint.NewPeer(PeerConfig{Name: "a", Key: publicKey("a"), Handler: echo})
	defer p.b.Close("")
	p.link()
	large := jsonObject(windowSize)
	call(t.Context(), p.a.Peer, echoCall(large)).want(t, large)
}

func TestACancelThatOvertakesItsRequest(t *testing.T) {
	t.Parallel()
	g := newGate()
	p := pairServing(t, g.handle)
	p.a.Link().controlQueue.add(frame.NewError(frame.KindCancel, 7, tool.Errorf(tool.Timeout, tool.Unknown, "too slow")))
	testkit.Eventually(t, "the cancel to arrive", func() bool { return p.b.keptReplies() == 1 })
	s := openStream(t, p.a.Link())
	send(t, s, requestFrame(7, "{}"))
	readReply(t, s).wantFailure(t, tool.Timeout, tool.NotRun, "too slow")
	g.wantRuns(t, 0)
}

func TestADeadlineHoldsOnAStalledLink(t *testing.T) {
	t.Parallel()
	p := pairServing(t, echo)
	p.net.Stall(true)
	for _, size := range []int{8 << 20, 10} {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		if got := call(ctx, p.a.Peer, echoCall(jsonObject(size))); tool.CodeOf(got.err) != tool.Timeout || p.a.Link() == nil {
			t.Fatalf("got %v, want a timeout while the link lasts", got.err)
		}
		cancel()
	}
	p.net.Stall(false)
	call(t.Context(), p.a.Peer, echoCall("{}")).want(t, "{}")
	p.awaitAllAcknowledged()
}

func TestNotificationsComeInOrderBeforeTheReply(t *testing.T) {
	t.Parallel()
	const count = 5000
	p := pairServing(t, func(ctx context.Context, call *tool.Call) (tool.Result, error) {
		for i := range count {
			call.Notify(tool.Progress, fmt.Append(nil, i))
		}
		return echo(ctx, call)
	})
	c := echoCall("{}")
	l := attachCaller(c, nil)
	call(t.Context(), p.a.Peer, c).want(t, "{}")
	if len(l.notices) != count {
		t.Fatalf("%d notifications came before the reply, want %d", len(l.notices), count)
	}
	for i := range count {
		if got := <-l.notices; got != fmt.Sprint(i) {
			t.Fatalf("notification %d is %s", i, got)
		}
	}
	p.awaitAllAcknowledged()
}

func askCaller(ctx context.Context, call *tool.Call) (tool.Result, error) {
	answer, err := call.Ask(ctx, tool.Elicit, call.Arguments)
	return tool.Result{JSON: answer}, err
}

func TestQuestions(t *testing.T) {
	t.Parallel()
	small := Config{Limits: tool.Limits{Message: 64 * tool.KiB}}
	p := newPair(t, side{}, side{Config: small, handler: askCaller})
	ask := func(question string) callResult {
		c := echoCall(question)
		attachCaller(c, func(_ context.Context, params json.RawMessage) (json.RawMessage, error) {
			switch string(params) {
			case "refuse":
				return nil, &tool.RPCError{Code: -1, Message: "declined"}
			case "ramble":
				return json.RawMessage(jsonObject(1 << 20)), nil
			}
			return append([]byte("yes to "), params...), nil
		})
		return call(t.Context(), p.a.Peer, c)
	}
	ask("this").want(t, "yes to this")
	if refusal, ok := errors.AsType[*tool.RPCError](ask("refuse").err); !ok || refusal.Message != "declined" {
		t.Errorf("got %v, want the caller's own error", refusal)
	}
	ask("ramble").wantFailure(t, tool.TooLarge, tool.Unknown, "limits.message")
	wantError(t, call(t.Context(), p.a.Peer, echoCall("nobody listens")).err, "elicitation capability")
	p.awaitAllAcknowledged()
}

func TestAnEmptyAnswerIsAnError(t *testing.T) {
	t.Parallel()
	p := unlinkedPair(t, side{}, side{handler: askCaller})
	p.linkOverTCP()
	c := echoCall("{}")
	attachCaller(c, func(context.Context, json.RawMessage) (json.RawMessage, error) { return nil, nil })
	call(t.Context(), p.a.Peer, c).wantFailure(t, tool.Protocol, tool.Unknown, "empty answer")
}

func TestAQuestionIsWithdrawn(t *testing.T) {
	t.Parallel()
	asked := make(chan struct{})
	withdrawn := make(chan struct{})
	p := pairServing(t, func(ctx context.Context, call *tool.Call) (tool.Result, error) {
		impatient, cancel := context.WithCancel(ctx)
		go func() {
			<-asked
			cancel()
		}()
		_, err := call.Ask(impatient, tool.Elicit, nil)
		<-withdrawn
		return tool.Result{}, err
	})
	c := echoCall("{}")
	attachCaller(c, func(ctx context.Context, _ json.RawMessage) (json.RawMessage, error) {
		close(asked)
		<-ctx.Done()
		close(withdrawn)
		return nil, ctx.Err()
	})
	receive(t, startCall(t.Context(), p.a.Peer, c)).wantFailure(t, tool.Cancelled, tool.Unknown, "cancelled")
}

func TestTooLargeIsRefusedByName(t *testing.T) {
	t.Parallel()
	const limit = 100 << 10
	small := Config{Limits: tool.Limits{Message: limit}}
	double := func(_ context.Context, call *tool.Call) (tool.Result, error) {
		return tool.Result{JSON: []byte(strings.Repeat(string(call.Arguments), 2))}, nil
	}
	// Either side's limit holds for both.
	p := newPair(t, side{handler: double}, side{Config: small, handler: double})
	for _, peer := range []*Peer{p.a.Peer, p.b.Peer} {
		call(t.Context(), peer, echoCall(jsonObject(limit+1))).wantFailure(t, tool.TooLarge, tool.NotRun, "100 KiB (limits.message)")
		call(t.Context(), peer, echoCall(jsonObject(limit/2+1))).wantFailure(t, tool.TooLarge, tool.Unknown, "100 KiB (limits.message)")
		call(t.Context(), peer, echoCall(jsonObject(limit/2))).want(t, strings.Repeat(jsonObject(limit/2), 2))
	}
	if sent := p.a.Link().Stats().Sent; sent > 3*limit {
		t.Errorf("%d bytes were sent, so something over the limit crossed", sent)
	}
}

func TestARequestIsRefusedWhileNoStreamCanOpen(t *testing.T) {
	t.Parallel()
	p := unlinkedPair(t, side{ownStreams: true, Config: Config{Limits: tool.Limits{Message: tool.KiB}}}, side{handler: echo})
	p.linkOverTCP()
	p.net.Stall(true)
	session := p.a.Link().session
	backlog := yamux.DefaultConfig().AcceptBacklog
	for range backlog {
		go session.OpenStream() //nolint:errcheck // it ends with the link
	}
	testkit.Eventually(t, "the backlog of opens to fill", func() bool { return session.NumStreams() == backlog+2 })
	call(t.Context(), p.a.Peer, echoCall(jsonObject(2<<10))).wantFailure(t, tool.TooLarge, tool.NotRun, "limits.message")
	p.cut()
	p.net.Stall(false)
	p.linkOverTCP()
	call(t.Context(), p.a.Peer, echoCall("{}")).want(t, "{}")
}

// Allocations are counted for the whole process, so this test is not parallel.
func TestAllocationsOfASmallCall(t *testing.T) {
	p := unlinkedPair(t, side{}, side{handler: echo})
	check(t, p.linkOver(tcpPair(t)))
	c := echoCall(jsonObject(256))
	c.Caller.Identity = tool.Program
	c.Route = tool.Route{Node: "b", Source: "tools"}
	// Ours are the two frames, and the handler's context and call. The rest is for yamux and TLS.
	testkit.WantAllocs(t, 10, func() { must(p.a.Call(t.Context(), c))(t) })
}

func BenchmarkCall(b *testing.B) {
	for _, load := range []struct{ size, callers int }{{256, 1}, {256, 64}, {1 << 20, 1}} {
		b.Run(fmt.Sprintf("%dB/%d", load.size, load.callers), func(b *testing.B) {
			p := unlinkedPair(b, side{}, side{handler: echo})
			check(b, p.linkOver(tcpPair(b)))
			c := echoCall(jsonObject(load.size))
			b.ReportAllocs()
			b.ResetTimer()
			var callers sync.WaitGroup
			for range load.callers {
				callers.Go(func() {
					for range b.N / load.callers {
						if result, err := p.a.Call(context.Background(), c); len(result.JSON) != load.size {
							b.Errorf("got %d bytes and error %v", len(result.JSON), err)
						}
					}
				})
			}
			callers.Wait()
		})
	}
}
