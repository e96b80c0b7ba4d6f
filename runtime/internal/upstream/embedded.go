package upstream

// This file serves an MCP server of the go-sdk's in this process. The SDK makes each handler's context
// from the session's, so a request carries its id, by which the handler gets the values of its call's.

import (
	"context"
	"errors"
	"io"
	"strconv"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/meshlite/meshlite/tool"
)

// metaRequest is the key, in the "_meta" of a request to such a server, of the request's id.
const metaRequest = "meshlite/request"

// sessionKey is the key of the *session in the context of the server's own session.
type sessionKey struct{}

// Embedded returns a source that serves an MCP server in this process. It adds a middleware to the
// server, which leaves the server's other sessions as they are.
func Embedded(opts Options, server *mcp.Server) *Source {
	server.AddReceivingMiddleware(passCallValues)
	src := Pipes(opts, func(ctx context.Context, _ io.Writer) (Stream, error) {
		requests, in := io.Pipe()
		out, replies := io.Pipe()
		serverSession, err := server.Connect(ctx, &mcp.IOTransport{Reader: requests, Writer: replies, MaxLineLength: -1}, nil)
		if err != nil {
			return Stream{}, err
		}
		ended := make(chan error, 1)
		go func() { ended <- serverSession.Wait() }()
		stop := func() error {
			defer replies.Close()
			select {
			case err := <-ended:
				return err
			case <-time.After(backgroundTimeout):
				return errors.New("one of its handlers ignores cancellation")
			}
		}
		return Stream{In: in, Out: out, Stop: stop}, nil
	})
	src.embedded = true
	return src
}

// hasHandler reports whether the server serves a method with a handler of the program's.
func hasHandler(method tool.Method) bool {
	return method == tool.CallTool || method == tool.GetPrompt || method == tool.ReadResource || method == tool.Complete
}

// passCallValues gives a handler's context the values of its call's. The calls that the handler
// makes with it are then nested in that call, and are made for the same principal.
func passCallValues(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		s, ours := ctx.Value(sessionKey{}).(*session)
		if !ours || !hasHandler(tool.Method(method)) {
			return next(ctx, method, req)
		}
		params := req.GetParams()
		meta := params.GetMeta()
		text, _ := meta[metaRequest].(string)
		id, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return next(ctx, method, req) // The server was added twice, and the other middleware has run.
		}
		delete(meta, metaRequest)
		if len(meta) == 0 {
			params.SetMeta(nil)
		}
		var call context.Context
		s.withPending(id, func(pending *outboundRequest) { call = pending.ctx })
		if call == nil {
			// The handler would otherwise make its calls as the program.
			return nil, errors.New("the call was cancelled")
		}
		return next(handlerContext{Context: ctx, call: call}, method, req)
	}
}

// A handlerContext is the SDK's context for a request, which also has the values of the call's.
type handlerContext struct {
	context.Context
	call context.Context
}

// Value implements [context.Context].
func (c handlerContext) Value(key any) any {
	if value := c.Context.Value(key); value != nil {
		return value
	}
	return c.call.Value(key)
}
