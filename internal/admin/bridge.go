package admin

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"sync/atomic"

	"github.com/meshlite/meshlite/runtime"
)

// After its request and reply, a bridge's connection carries MCP as stdio does. The
// node ends with a zero byte, which JSON never holds, and the reason if it failed: so a
// node that died is not taken for one that finished.
const (
	bridgeName = "bridge"
	bridgeEnd  = 0
)

func (s *Server) bridge(l *link, body json.RawMessage) {
	var options runtime.StreamOptions
	err := s.readRequest(body, &options)
	if l.write(replyFrame(0, nil, err)) != nil || err != nil {
		return
	}
	end := []byte{bridgeEnd}
	if err := s.node.ServeStream(s.running, l.rest(), l, options); err != nil {
		end = append(end, err.Error()...)
	}
	_, _ = l.Write(end) // the editor may have gone
}

// Bridge connects an editor's input and output to the node. It returns nil once in has
// ended and every reply is written. If the error is [ErrNoNode], nothing was read from in.
func (c *Client) Bridge(ctx context.Context, in io.Reader, out io.Writer, options runtime.StreamOptions) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l, err := c.open(ctx, bridgeName, options)
	if err != nil && !errors.Is(err, errHungUp) {
		return err
	}
	var accepted frame
	if err == nil {
		accepted, err = l.read()
	}
	if err != nil {
		return ErrNoNode
	}
	if _, err := accepted.result(); err != nil {
		return err
	}

	var inputEnded atomic.Bool
	go func() { // a read of stdin cannot be interrupted, so this may outlast the call
		_, _ = io.Copy(l.Conn, in)
		inputEnded.Store(true)
		if socket, ok := l.Conn.(interface{ CloseWrite() error }); ok {
			_ = socket.CloseWrite()
		}
	}()
	if err := relay(ctx, bufio.NewReaderSize(l.rest(), 64<<10), out); err != nil {
		return err
	}
	if !inputEnded.Load() {
		return errors.New("the node has shut down")
	}
	return nil
}

// relay copies the node's messages up to the end mark.
func relay(ctx context.Context, from *bufio.Reader, out io.Writer) error {
	for {
		next, err := from.Peek(1)
		if err != nil {
			return hungUp(ctx)
		}
		if next[0] == bridgeEnd {
			if reason, _ := io.ReadAll(io.LimitReader(from, 64<<10)); len(reason) > 1 {
				return errors.New(string(reason[1:]))
			}
			return nil
		}
		piece, _ := from.ReadSlice('\n') // a long line comes in pieces, and Peek finds any error again
		if _, err := out.Write(piece); err != nil {
			return err
		}
	}
}
