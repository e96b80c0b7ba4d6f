// Notes is a plugin that keeps notes in the node's store. It needs the "state" grant.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/meshlite/meshlite/plugins/sdk"
)

type note struct {
	ID    int       `json:"id"`
	Text  string    `json:"text"`
	Added time.Time `json:"added"`
}

type addInput struct {
	Text string `json:"text" jsonschema:"what to remember"`
}

type listInput struct {
	Containing string `json:"containing,omitempty" jsonschema:"list only the notes that contain this text"`
}

type listOutput struct {
	Notes []note `json:"notes"`
}

type removeInput struct {
	ID int `json:"id" jsonschema:"the id that add or list gave"`
}

func init() {
	sdk.Tool("add", "Add a note", add)
	sdk.Tool("list", "List the notes, oldest first", list, sdk.ReadOnly)
	sdk.Tool("remove", "Remove a note", remove, sdk.Destructive)
}

func main() {}

const notePrefix = "note/"

// noteKey pads the id, so that the order of keys is the order of ids.
func noteKey(id int) string { return fmt.Sprintf("%s%012d", notePrefix, id) }

// add needs no lock of its own: the counter and the note commit together, or not at all.
func add(c *sdk.Call, in addInput) (note, error) {
	if strings.TrimSpace(in.Text) == "" {
		return note{}, errors.New("the note is empty")
	}
	var lastID int
	if _, err := c.State().Load("last-id", &lastID); err != nil {
		return note{}, err
	}
	added := note{ID: lastID + 1, Text: in.Text, Added: time.Now().UTC().Truncate(time.Second)}
	if err := c.State().Save("last-id", added.ID); err != nil {
		return note{}, err
	}
	return added, c.State().Save(noteKey(added.ID), added)
}

func list(c *sdk.Call, in listInput) (listOutput, error) {
	entries, err := c.State().Scan(notePrefix, "", 0)
	if err != nil {
		return listOutput{}, err
	}
	notes := []note{}
	for _, entry := range entries {
		var n note
		if err := json.Unmarshal(entry.Value, &n); err != nil {
			return listOutput{}, fmt.Errorf("read %s: %w", entry.Key, err)
		}
		if strings.Contains(strings.ToLower(n.Text), strings.ToLower(in.Containing)) {
			notes = append(notes, n)
		}
	}
	return listOutput{notes}, nil
}

func remove(c *sdk.Call, in removeInput) (note, error) {
	var removed note
	found, err := c.State().Load(noteKey(in.ID), &removed)
	if err != nil {
		return note{}, err
	}
	if !found {
		return note{}, fmt.Errorf("there is no note %d", in.ID)
	}
	return removed, c.State().Delete(noteKey(in.ID))
}
