package upstream

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// Embedded returns a source that serves an MCP server in this process.
func Embedded(opts Options, server *mcp.Server) *Source {
	return Pipes(opts, func(ctx context.Context, _ io.Writer) (Stream, error) {
		requests, in := io.Pipe()
		out, replies := io.Pipe()
		session, err := server.Connect(ctx, &mcp.IOTransport{Reader: requests, Writer: replies, MaxLineLength: -1}, nil)
		if err != nil {
			return Stream{}, err
		}
		ended := make(chan error, 1)
		go func() { ended <- session.Wait() }()
		return Stream{In: in, Out: out, Stop: func() error {
			defer replies.Close()
			select {
			case err := <-ended:
				return err
			case <-time.After(errandTimeout):
				return errors.New("one of its handlers ignores cancellation")
			}
		}}, nil
	})
}
