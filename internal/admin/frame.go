// Package admin is how commands reach a node: over a Unix socket in its data folder,
// which only the owner can open.
//
// A connection carries one operation, as lines of JSON. The client sends a request, and
// the server any notices and questions, then one result or failure. Hanging up cancels.
package admin

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net"

	"github.com/meshlite/meshlite/tool"
)

type kind string

const (
	request  kind = "request"
	notice   kind = "notice"
	question kind = "question"
	reply    kind = "reply" // to the request, or with an ID to a question
)

type frame struct {
	Kind kind            `json:"kind"`
	ID   int             `json:"id,omitempty"`
	Name string          `json:"name,omitempty"`
	Body json.RawMessage `json:"body,omitempty"`

	// A reply that is a failure has one of these.
	Error    *tool.Error    `json:"error,omitempty"`
	RPCError *tool.RPCError `json:"rpcError,omitempty"`
	Failure  string         `json:"failure,omitempty"`
}

// replyFrame keeps the type of the errors that callers tell apart.
func replyFrame(id int, body json.RawMessage, err error) frame {
	f := frame{Kind: reply, ID: id}
	switch known := err.(type) { //nolint:errorlint // the words of a wrapping error must not be lost
	case nil:
		f.Body = body
	case *tool.Error:
		f.Error = known
	case *tool.RPCError:
		f.RPCError = known
	default:
		f.Failure = err.Error()
	}
	return f
}

func (f frame) result() (json.RawMessage, error) {
	switch {
	case f.Error != nil:
		return nil, f.Error
	case f.RPCError != nil:
		return nil, f.RPCError
	case f.Failure != "":
		return nil, errors.New(f.Failure)
	default:
		return f.Body, nil
	}
}

// maxFrame is above any message that a node would take.
const maxFrame = 2 * tool.GiB

// A link reads and writes frames. One goroutine may read while others write.
type link struct {
	net.Conn
	in    *bufio.Reader
	limit *io.LimitedReader
}

func newLink(conn net.Conn) *link {
	limit := &io.LimitedReader{R: conn}
	return &link{Conn: conn, in: bufio.NewReader(limit), limit: limit}
}

func (l *link) read() (frame, error) {
	var f frame
	l.limit.N = int64(maxFrame)
	line, err := l.in.ReadBytes('\n')
	if err == nil {
		err = json.Unmarshal(line, &f)
	}
	return f, err
}

func (l *link) write(f frame) error {
	line, err := marshal(f)
	if err == nil {
		_, err = l.Write(line)
	}
	return err
}

// rest returns all that follows the last frame read.
func (l *link) rest() io.Reader {
	buffered, _ := l.in.Peek(l.in.Buffered())
	return io.MultiReader(bytes.NewReader(buffered), l.Conn)
}

// marshal returns a line of JSON, and leaves raw JSON's strings as they are.
func marshal(value any) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return out.Bytes(), err
}
