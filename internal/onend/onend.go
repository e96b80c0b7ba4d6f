// Package onend lets a short wait be ended by a context, with no channel and no select.
package onend

import "context"

// Call is [context.AfterFunc] for an f that never blocks. A call's context has the method
// itself, which spares the context that AfterFunc would put in between.
func Call(ctx context.Context, f func()) (stop func() bool) {
	if own, ok := ctx.(interface{ AfterFunc(func()) func() bool }); ok {
		return own.AfterFunc(f)
	}
	return context.AfterFunc(ctx, f)
}
