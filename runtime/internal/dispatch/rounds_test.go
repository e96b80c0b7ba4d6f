package dispatch

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshlite/meshlite/tool"
)

func TestOneDeadlineCoversAllRounds(t *testing.T) {
	for _, c := range []struct{ source, caller, want time.Duration }{
		{0, 0, 5 * time.Minute},
		{time.Hour, 0, time.Hour},
		{time.Hour, time.Minute, time.Minute},
		{0, time.Hour, 5 * time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			d := newDispatcher(t)
			addLocal(t, d, "s", tool.Settings{Timeout: c.source}, offering("x"), func(ctx context.Context, call *tool.Call) (tool.Result, error) {
				if call.RequestState == "" {
					time.Sleep(10 * time.Second)
					return tool.Result{Type: tool.InputRequired, JSON: []byte(`{"requestState":"again"}`)}, nil
				}
				<-ctx.Done()
				return tool.Result{}, ctx.Err()
			})
			call, began := toolCall("s/x"), time.Now()
			call.Timeout = c.caller
			if _, err := d.Finish(t.Context(), call); tool.CodeOf(err) != tool.Timeout || time.Since(began) != c.want {
				t.Errorf("%v: got %v after %s", c, err, time.Since(began))
			}
		})
	}
}
