package admin

import (
	"context"
	"io"
	"slices"
)

// The backup is streamed, since a sandboxed service may be unable to write where its owner can.
var backup = define("backup", func(ctx context.Context, s *session, _ None) (None, error) {
	return None{}, s.node.Backup(ctx, noticeWriter{ctx, s.exchange})
})

// Backup writes a backup of the node's store to w.
func (c *Client) Backup(ctx context.Context, w io.Writer) error {
	_, err := backup.Stream(ctx, c, None{}, Each(func(piece []byte) error {
		_, err := w.Write(piece)
		return err
	}))
	return err
}

// A noticeWriter sends bytes as notices.
type noticeWriter struct {
	ctx      context.Context
	exchange *exchange
}

func (w noticeWriter) Write(p []byte) (int, error) {
	for piece := range slices.Chunk(p, 32<<10) {
		if err := w.exchange.emit(w.ctx, piece); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}
