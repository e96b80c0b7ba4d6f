package main

import (
	"testing"

	"github.com/meshlite/meshlite/plugins/sdk"
)

func TestNotesAreAddedFoundAndRemoved(t *testing.T) {
	var node sdk.Fake
	for _, text := range []string{"Buy milk", "Call Ada", "Return the milk"} {
		if _, err := node.Call("add", addInput{text}); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := node.Call("remove", removeInput{ID: 1}); err != nil {
		t.Fatal(err)
	}
	reply, err := node.Call("list", listInput{Containing: "MILK"})
	if err != nil {
		t.Fatal(err)
	}
	var found listOutput
	if err := reply.Decode(&found); err != nil || len(found.Notes) != 1 || found.Notes[0].ID != 3 {
		t.Errorf("list gave %s (%v), want only note 3", reply.Text, err)
	}
}

func TestBadInputChangesNothing(t *testing.T) {
	var node sdk.Fake
	if _, err := node.Call("add", addInput{" "}); err == nil {
		t.Error("an empty note was added")
	}
	if _, err := node.Call("remove", removeInput{ID: 7}); err == nil {
		t.Error("a note that does not exist was removed")
	}
	if len(node.State) != 0 {
		t.Errorf("the state is %q", node.State)
	}
}
