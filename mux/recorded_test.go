package mux

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/hex"
	"io"
	"net"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/mux/internal/frame"
	"github.com/meshlite/meshlite/tool"
)

// A recording is one frame of a conversation in testdata.
type recording struct {
	sent   bool // by the recorded node, rather than to it
	stream string
	bytes  []byte
}

func recordings(t testing.TB, file string) (all []recording) {
	t.Helper()
	for line := range strings.Lines(string(must(os.ReadFile(file))(t))) {
		words := strings.Fields(line)
		if len(words) <= 2 || words[0] == "#" {
			continue
		}
		var data []byte
		for _, word := range words[2:] {
			digits, count, _ := strings.Cut(word, "*")
			data = append(data, bytes.Repeat(must(hex.DecodeString(digits))(t), must(strconv.Atoi(cmp.Or(count, "1")))(t))...)
		}
		all = append(all, recording{sent: words[0] == ">", stream: words[1], bytes: data})
	}
	return all
}

const firstConversation = "testdata/meshlite-1.txt"

// recordedTools are the tools that the recording calls.
func recordedTools(t *testing.T) tool.Handler {
	return func(ctx context.Context, call *tool.Call) (tool.Result, error) {
		switch call.Name {
		case "echo":
			return echo(ctx, call)
		case "ask":
			call.Progress(1, 0, "")
			return askCaller(ctx, call)
		case "wait":
			call.Progress(1, 0, "")
			<-ctx.Done()
			return tool.Result{}, tool.Interrupted(ctx, tool.Unknown)
		case "refuse":
			return tool.Result{}, &tool.RPCError{Code: tool.RPCInvalidParams, Message: "no"}
		}
		call.Back = nil
		if !reflect.DeepEqual(call, asServed()) {
			t.Errorf("got  %+v\nwant %+v", call, asServed())
		}
		return tool.Result{JSON: []byte(`{}`), Type: tool.InputRequired, IsError: true}, nil
	}
}

func TestARecordedConversationStillWorks(t *testing.T) {
	t.Parallel()
	// The first release knows nothing of the field that ends today's greeting, and skips it.
	playConversation(t, firstConversation, frame.NumberField(frame.TagBulkStreams, maxBulkStreams))
	playConversation(t, "testdata/meshlite-1-shared.txt", nil)
}

// playConversation plays the recorded node over plain TLS and yamux, and wants the very bytes back.
func playConversation(t *testing.T, file string, laterFields frame.Fields) {
	p := unlinkedPair(t, side{}, side{handler: recordedTools(t), onStream: func(s *Stream, _ []byte) { s.Close() }})
	p.b.epoch = 7
	near, far := net.Pipe()
	linked := make(chan *Link, 1)
	go func() {
		link, err := p.b.endpoint.Accept(context.Background(), far, admitAll)
		if err == nil {
			err = p.b.Attach(link)
		}
		if err != nil {
			return // The player then gets no frames.
		}
		linked <- link
		if message, err := link.Receive(); err == nil {
			_ = link.Send(message) // the recording wants it
		}
	}()
	player := newPlayer(t, p.a.endpoint, near)
	for i, r := range recordings(t, file) {
		if stream := player.stream(t, r.stream); r.sent {
			_, _ = stream.Write(r.bytes) // what comes back shows any failure
		} else if got := readSkippingPings(t, stream, laterFields); !bytes.Equal(got, r.bytes) {
			t.Fatalf("frame %d on %s is\n%x, want\n%x", i+1, r.stream, got, r.bytes)
		}
	}
	wantEnd(t, receive(t, linked), "left: bye")
}

// readSkippingPings returns the next frame but for pings, which come when they like. It leaves
// out laterFields at the end of a greeting.
func readSkippingPings(t *testing.T, from io.Reader, laterFields frame.Fields) []byte {
	reader := frame.Reader{From: from}
	for {
		if a := must(reader.Read(pieceSize, nil))(t); a.Kind != frame.KindPing {
			if a.Kind == frame.KindGreeting {
				a.Fields = bytes.TrimSuffix(a.Fields, laterFields)
			}
			return encode(a.Frame)
		}
	}
}

// A player stands in for the recorded node.
type player struct {
	session *yamux.Session
	streams map[string]net.Conn
}

func newPlayer(t *testing.T, e *Endpoint, conn net.Conn) *player {
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(testkit.Patience)))
	return &player{streams: map[string]net.Conn{"tls": tls.Client(conn, e.tlsConfig(publicKey("b")))}}
}

// stream returns the stream that the recording calls name, and opens it on first use.
func (p *player) stream(t *testing.T, name string) net.Conn {
	if p.streams[name] != nil {
		return p.streams[name]
	}
	if p.session == nil {
		config := yamux.DefaultConfig()
		config.LogOutput = io.Discard
		config.StreamOpenTimeout = 0
		p.session = must(yamux.Client(p.streams["tls"], config))(t)
		p.streams["control"] = must(p.session.Open())(t)
		p.streams["messages"] = must(p.session.Open())(t)
		return p.stream(t, name)
	}
	next := p.session.Open
	if strings.HasPrefix(name, "its-") {
		next = p.session.Accept
	}
	p.streams[name] = must(next())(t)
	return p.streams[name]
}

// What this version sends as a caller is what was recorded.
func TestARequestIsWrittenAsRecorded(t *testing.T) {
	t.Parallel()
	c := fullCall()
	c.Caller.OnBehalfOf = nil // Its fields are later ones, which the recorded version skips.
	got := encode(frame.Frame{Kind: frame.KindRequest, Call: 2, Fields: frame.AppendRequest(nil, c, c.Timeout), Body: c.Arguments})
	if !slices.ContainsFunc(recordings(t, firstConversation), func(r recording) bool { return bytes.Equal(r.bytes, got) }) {
		t.Errorf("the request is now %x", got)
	}
}
