package main

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/meshlite/meshlite/plugins/sdk"
)

func TestAChangeIsNotedOnce(t *testing.T) {
	page := "price: 10"
	var notes []string
	node := sdk.Fake{
		Tools: map[string]func(json.RawMessage) (any, error){
			"fetch/fetch": func(json.RawMessage) (any, error) { return map[string]string{"text": page}, nil },
			"notes/add": func(arguments json.RawMessage) (any, error) {
				notes = append(notes, string(arguments))
				return "added", nil
			},
		},
		Model: func(_, _ string) string { return "the price rose" },
	}
	call := func(tool string, arguments any) {
		t.Helper()
		if _, err := node.Call(tool, arguments); err != nil {
			t.Fatal(err)
		}
	}
	call("watch", pageInput{"https://example.com"})
	call("check", nil)
	page = "price: 12"
	call("check", nil)
	call("check", nil)
	call("unwatch", pageInput{"https://example.com"})
	page = "price: 14"
	call("check", nil)

	if want := []string{`{"text":"https://example.com changed: the price rose"}`}; !slices.Equal(notes, want) {
		t.Errorf("the notes are %q, want %q", notes, want)
	}
}
