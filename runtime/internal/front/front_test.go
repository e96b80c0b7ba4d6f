package front

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/meshlite/meshlite/internal/quota"
	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/runtime/internal/auth"
	"github.com/meshlite/meshlite/runtime/internal/wire"
	"github.com/meshlite/meshlite/tool"
)

// Most behaviour is checked by black-box tests, against whole nodes. The tests here are those
// that need a fake view or a fake clock.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A handlerView is a View with one tool, "echo", which the function serves.
type handlerView tool.Handler

func (v handlerView) Call(ctx context.Context, call *tool.Call) (tool.Result, error) {
	return v(ctx, call)
}

func (v handlerView) CallAllRounds(ctx context.Context, call *tool.Call) (tool.Result, error) {
	return v(ctx, call)
}

func (v handlerView) Definitions(caller *tool.Caller, _ tool.Kind) []json.RawMessage {
	return []json.RawMessage{v.Tool(caller, "")}
}

var definition = json.RawMessage(`{"name":"echo","inputSchema":{"type":"object"}}`)

func (handlerView) Tool(*tool.Caller, string) json.RawMessage     { return definition }
func (handlerView) AwaitListingFor(context.Context, *tool.Caller) {}
func (handlerView) AwaitStartFor(context.Context, *tool.Caller)   {}
func (handlerView) Instructions(*tool.Caller) string              { return "" }
func (handlerView) HasPrivateLists() bool                         { return false }
func (handlerView) ListsVaryByClient() bool                       { return false }
func (handlerView) Changed() <-chan struct{}                      { return nil }
func (handlerView) Digest(*tool.Caller, tool.Kind) uint64         { return 0 }

// newServer returns a server that closes with the test.
func newServer(t testing.TB, limits tool.Limits, handler tool.Handler) *Server {
	valid, revoke := context.WithCancel(context.Background())
	s := New(Config{
		View: func(string) (View, error) { return handlerView(handler), nil },
		Admit: func(*http.Request) (auth.Principal, *auth.Refusal) {
			return auth.Principal{Identity: tool.Local, Valid: valid}, nil
		},
		Limits: limits, Budget: quota.NewBudget(tool.GiB),
	})
	t.Cleanup(func() {
		s.Close(context.Background())
		revoke()
	})
	return s
}

func echo(_ context.Context, call *tool.Call) (tool.Result, error) {
	return tool.Result{JSON: call.Arguments}, nil
}

const (
	initializeRequest = `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-03-26","capabilities":{"roots":{}}}}`
	legacyCall        = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","arguments":{"content":[]}}}`
	modernMeta        = `"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}`
	modernCall        = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","arguments":{"content":[]},` + modernMeta + `}}`
)

// askableCall comes from a client that can be asked questions, so its call is resumable.
var askableCall = strings.Replace(modernCall, `Capabilities":{}`, `Capabilities":{"roots":{}}`, 1)

func modernHeader() http.Header {
	return http.Header{wire.HeaderVersion: {wire.Modern}, wire.HeaderMethod: {"tools/call"}, wire.HeaderName: {"echo"}}
}

func newPost(ctx context.Context, body io.Reader, header http.Header) *http.Request {
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", body)
	r.Header = header
	header.Set("Content-Type", "application/json")
	header.Set("Accept", "application/json, text/event-stream")
	return r
}

func post(ctx context.Context, s *Server, body string, header http.Header) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.ServeHTTP(w, newPost(ctx, strings.NewReader(body), header))
	return w
}

// legacyHeader opens a session, and returns the header that names it.
func legacyHeader(t testing.TB, s *Server) http.Header {
	w := post(t.Context(), s, initializeRequest, http.Header{})
	return http.Header{wire.HeaderSession: {w.Header().Get(wire.HeaderSession)}}
}

func addSeeds(f *testing.F) {
	for _, seed := range []string{
		initializeRequest, legacyCall, modernCall, askableCall, "[" + legacyCall + "," + modernCall + ",1]", "[]", "{", "",
		`{"jsonrpc":"2.0","id":1,"result":{}}`,
		`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`,
		`{"jsonrpc":"2.0","id":"a","method":"tools/list","params":{"cursor":"from-9"}}`,
		`{"jsonrpc":"2.0","id":2,"method":"resources/subscribe","params":{"uri":"a://b"}}`,
		`{"jsonrpc":"2.0","id":3,"method":"completion/complete","params":{"ref":{"type":"ref/prompt","name":"p"},"argument":{}}}`,
		`{"jsonrpc":"2.0","id":4,"method":"tasks/get","params":{"taskId":"t",` + modernMeta + `}}`,
		`{"jsonrpc":"2.0","id":5,"method":"subscriptions/listen","params":{"notifications":{"resourceSubscriptions":["a"]},` + modernMeta + `}}`,
		`{"jsonrpc":"2.0","id":6,"method":"tools/call","params":{"name":"echo","arguments":{},"_meta":{"progressToken":[` + "\r" + `],"meshlite/timeoutMs":1e99}}}`,
	} {
		f.Add(seed)
	}
}

// echoWithProgress is a tool that puts what the client sent into a notification and into its result.
func echoWithProgress(ctx context.Context, call *tool.Call) (tool.Result, error) {
	call.Notify(tool.Progress, call.Arguments)
	return echo(ctx, call)
}

// checkMessage fails the test unless text is a valid JSON-RPC message, or a batch of them.
func checkMessage(t *testing.T, text []byte) {
	t.Helper()
	check := func(message []byte) {
		if _, rpcErr := wire.Parse(message, 1000); rpcErr != nil || !json.Valid(message) {
			t.Fatalf("the server wrote %q: %v", text, rpcErr)
		}
	}
	if err := rawjson.Elements(text, 1000, check); err != nil {
		check(text)
	}
}

// FuzzStream checks that any input gets only whole messages, and each request a reply.
func FuzzStream(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, input string) {
		s := newServer(t, tool.Limits{Message: 4 * tool.KiB, Nesting: 50}, echoWithProgress)
		var out bytes.Buffer
		if err := s.ServeStream(t.Context(), strings.NewReader(initializeRequest+"\n"+input), &out, StreamOptions{}); err != nil {
			t.Fatal(err)
		}
		lines := bytes.Split(bytes.TrimSuffix(out.Bytes(), []byte("\n")), []byte("\n"))
		for _, line := range lines {
			checkMessage(t, line)
		}
		if message, _ := wire.Parse([]byte(input), 50); message.IsRequest() && len(lines) < 2 {
			t.Fatalf("no reply to %q", input)
		}
		if used := s.cfg.Budget.Used(); used != 0 {
			t.Fatalf("%d bytes of the budget are still held", used)
		}
	})
}

// FuzzHTTP checks that any body, in either era, gets whole messages and no server error.
func FuzzHTTP(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, body string) {
		s := newServer(t, tool.Limits{Message: 4 * tool.KiB, Nesting: 50}, echoWithProgress)
		for _, header := range []http.Header{modernHeader(), legacyHeader(t, s)} {
			w := post(t.Context(), s, body, header)
			switch {
			case w.Code >= 500:
				t.Fatalf("status %d: %s", w.Code, w.Body)
			case w.Header().Get("Content-Type") == "text/event-stream":
				for event := range strings.SplitSeq(w.Body.String(), "\n\n") {
					if message, ok := strings.CutPrefix(event, eventStart); ok && !strings.ContainsAny(message, "\r\n") {
						checkMessage(t, []byte(message))
					} else if event != "" {
						t.Fatalf("the event %q is malformed", event)
					}
				}
			case w.Code != http.StatusAccepted:
				checkMessage(t, w.Body.Bytes())
			}
		}
	})
}

// FuzzResult checks that whatever a source writes, a client gets one whole reply to its own request.
func FuzzResult(f *testing.F) {
	for _, seed := range []string{`{}`, " {\n} ", `{"_meta":1}`, `{"_meta":{},"structuredContent":null}`, `{"structuredContent":[]}`, `{}},"id":2`, `[]`, ``} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, result []byte) {
		s := newServer(t, tool.Limits{Nesting: 50}, func(context.Context, *tool.Call) (tool.Result, error) {
			return tool.Result{JSON: result}, nil
		})
		for body, header := range map[string]http.Header{modernCall: modernHeader(), legacyCall: legacyHeader(t, s)} {
			text := post(t.Context(), s, body, header).Body.Bytes()
			checkMessage(t, text)
			if reply, _ := wire.Parse(text, 1000); string(reply.ID) != "1" || !isObject(reply.Result) {
				t.Fatalf("the result %q became %q", result, text)
			}
		}
	})
}

func TestParkedCallsAreBoundedAndGivenUp(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, tool.Limits{}, func(ctx context.Context, call *tool.Call) (tool.Result, error) {
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			_, err := call.Ask(ctx, tool.ListRoots, nil)
			return tool.Result{}, err
		})
		park := func() string { return post(t.Context(), s, askableCall, modernHeader()).Body.String() }
		for range maxParkedCalls {
			if reply := park(); !strings.Contains(reply, "input_required") {
				t.Fatal(reply)
			}
		}
		if reply := park(); !strings.Contains(reply, `"code":"overloaded"`) {
			t.Errorf("past the bound: %s", reply)
		}
		time.Sleep(time.Minute + outcomeRetention + time.Second)
		if used := s.cfg.Budget.Used(); used != 0 || !strings.Contains(park(), "input_required") {
			t.Errorf("abandoned calls still hold %d bytes, or their places", used)
		}
		s.Drain()
		time.Sleep(parkedGrace + time.Second)
		if used := s.cfg.Budget.Used(); used != 0 {
			t.Errorf("a parked call outlived the drain, with %d bytes", used)
		}
	})
}

func TestFullStreamStillTakesCancellations(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, tool.Limits{SourceCalls: 1}, func(ctx context.Context, _ *tool.Call) (tool.Result, error) {
			<-ctx.Done()
			return tool.Result{}, ctx.Err()
		})
		input := strings.Join([]string{
			modernCall, strings.Replace(modernCall, `"id":1`, `"id":2`, 1),
			`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`,
		}, "\n")
		var out bytes.Buffer
		err := s.ServeStream(t.Context(), strings.NewReader(input), &out, StreamOptions{})
		if reply, _ := wire.Parse(out.Bytes(), 100); err != nil || string(reply.ID) != "2" || !bytes.Contains(reply.Result, []byte("overloaded")) {
			t.Errorf("%v: %s", err, out.Bytes())
		}
	})
}

func TestNotifyDoesNotWaitForAClientThatStopsReading(t *testing.T) {
	t.Parallel()
	flooded := make(chan struct{})
	s := newServer(t, tool.Limits{}, func(_ context.Context, call *tool.Call) (tool.Result, error) {
		for range 300 {
			call.Progress(1, 0, strings.Repeat("x", 64<<10))
		}
		close(flooded)
		return tool.Text("done"), nil
	})
	stdout, replies := io.Pipe()
	request := strings.Replace(modernCall, `"_meta":{`, `"_meta":{"progressToken":1,`, 1)
	go func() {
		replies.CloseWithError(s.ServeStream(t.Context(), strings.NewReader(request), replies, StreamOptions{}))
	}()
	<-flooded
	out, err := io.ReadAll(stdout)
	if err != nil || len(out) > 6<<20 || !bytes.Contains(out[len(out)-300:], []byte(`"done"`)) {
		t.Errorf("%d bytes were kept for the client, and end in %s (%v)", len(out), out[len(out)-300:], err)
	}
}

// A bareWriter is a ResponseWriter that costs nothing.
type bareWriter struct {
	header  http.Header
	written int
}

func (w *bareWriter) Header() http.Header            { return w.header }
func (*bareWriter) WriteHeader(int)                  {}
func (*bareWriter) SetReadDeadline(time.Time) error  { return nil }
func (*bareWriter) SetWriteDeadline(time.Time) error { return nil }

func (w *bareWriter) Write(data []byte) (int, error) {
	w.written += len(data)
	return len(data), nil
}

// repeatable returns a function that makes one request again and again.
func repeatable(t testing.TB, s *Server, body string, header http.Header) func() {
	reader := strings.NewReader(body)
	r := newPost(context.Background(), reader, header)
	w := &bareWriter{header: http.Header{}}
	want := post(t.Context(), s, body, header).Body
	if !bytes.Contains(want.Bytes(), []byte(`"result":{"content":[`)) {
		t.Fatalf("the reply is %.300s", want)
	}
	return func() {
		reader.Reset(body)
		w.written = 0
		s.ServeHTTP(w, r)
		if w.written != want.Len() {
			t.Fatalf("the reply has %d bytes, want %d", w.written, want.Len())
		}
	}
}

func TestCallAllocations(t *testing.T) {
	s := newServer(t, tool.Limits{}, echo)
	for body, header := range map[string]http.Header{modernCall: modernHeader(), legacyCall: legacyHeader(t, s)} {
		if allocations := testing.AllocsPerRun(200, repeatable(t, s, body, header)); allocations > 18 {
			t.Errorf("%v allocations for %s", allocations, body)
		}
	}
}

func TestLargeCallIsCopiedOnce(t *testing.T) {
	const size = 8 << 20
	call := repeatable(t, newServer(t, tool.Limits{}, echo), largeCall(size), modernHeader())
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	call()
	runtime.ReadMemStats(&after)
	// The body is read in pieces and joined. The reply is written from where it is.
	if copies := float64(after.TotalAlloc-before.TotalAlloc) / size; copies > 2.2 {
		t.Errorf("a request and its reply took %.1f times the size of one", copies)
	}
}

func largeCall(size int) string {
	return strings.Replace(modernCall, "[]", `["`+strings.Repeat("x", size)+`"]`, 1)
}

func BenchmarkCall(b *testing.B) {
	s := newServer(b, tool.Limits{}, echo)
	for name, call := range map[string]func(){
		"modern":  repeatable(b, s, modernCall, modernHeader()),
		"askable": repeatable(b, s, askableCall, modernHeader()),
		"legacy":  repeatable(b, s, legacyCall, legacyHeader(b, s)),
		"8 MiB":   repeatable(b, s, largeCall(8<<20), modernHeader()),
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				call()
			}
		})
	}
}

func TestFailureIsWordedWhateverTheNestingLimit(t *testing.T) {
	t.Parallel()
	s := newServer(t, tool.Limits{Nesting: 2}, echo)
	const input = `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{}}` + "\n" +
		`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo"}}`
	var out bytes.Buffer
	if err := s.ServeStream(t.Context(), strings.NewReader(input), &out, StreamOptions{}); err != nil || !strings.Contains(out.String(), `"isError":true`) {
		t.Errorf("got %s, %v", &out, err)
	}
}
