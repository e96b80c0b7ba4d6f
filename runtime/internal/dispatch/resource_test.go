package dispatch

import (
	"testing"

	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/tool"
)

func TestNoSpellingOfAURIDodgesADenial(t *testing.T) {
	d := newDispatcher(t)
	addLocal(t, d, "fs", tool.Settings{}, offering("file:///{path}"), whereabouts)
	deny := []string{"fs/file:///home/keys/*", "fs/file:///my%20diary/*"}
	if err := d.Rules().SetRules([]access.Rule{{Who: []string{"local"}, Deny: deny}}); err != nil {
		t.Fatal(err)
	}
	read := func(uri string) *tool.Call {
		return &tool.Call{Method: tool.ReadResource, Name: uri, Caller: tool.Caller{Identity: tool.Local}}
	}
	for _, uri := range []string{
		"file:///home/keys/a", "file:///home/./keys/a", "file:///home//keys/a", "file:////home/keys/a", "file:///home/%2E/keys/a",
		`file:///home\keys\a`, "FILE:///home/keys/a", "file:///my%20diary/a", "file:///my diary/a", "file:///home/..?a",
	} {
		wantOutcome(t, d, read(uri), "unknown resource")
	}
	wantOutcome(t, d, read("file:///home//notes/%61"), "here fs file:///home//notes/%61")
}
