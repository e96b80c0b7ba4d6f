package dashboard

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/terminal"
	"github.com/meshlite/meshlite/internal/toolmarks"
	"github.com/meshlite/meshlite/runtime"
)

// These bound the lists that the page is sent.
const (
	maxTools     = 200
	maxHeldTools = 50
)

// listTimeout bounds the wait for sources that are starting, which holds up the page's refresh.
// The page reads the list again once they have tools.
const listTimeout = 300 * time.Millisecond

type toolList struct {
	Total int        `json:"total"` // of all the node's tools
	Tools []toolView `json:"tools"`
}

// A toolView has its schemas as text, so that the page keeps their numbers whole.
type toolView struct {
	Address      string `json:"address"`
	Description  string `json:"description,omitempty"`
	InputSchema  string `json:"inputSchema"`
	OutputSchema string `json:"outputSchema,omitempty"`
	Durable      bool   `json:"durable,omitempty"`
}

func newToolView(t runtime.Tool) toolView {
	return toolView{
		Address:      t.Address,
		Description:  t.Description,
		InputSchema:  string(t.InputSchema),
		OutputSchema: string(t.OutputSchema),
		Durable:      toolmarks.Of(t.Definition).Durable,
	}
}

// tools returns those whose address holds the query, and then those that its words find.
func (d *Dashboard) tools(r *http.Request) (toolList, error) {
	ctx, cancel := context.WithTimeout(r.Context(), listTimeout)
	defer cancel()
	query := strings.TrimSpace(r.FormValue("query"))
	all := d.node.Tools(ctx)
	inAddress := func(t runtime.Tool) bool {
		return strings.Contains(strings.ToLower(t.Address), strings.ToLower(query))
	}
	list := toolList{Total: len(all), Tools: []toolView{}}
	found := slices.DeleteFunc(all, func(t runtime.Tool) bool { return !inAddress(t) })
	if query != "" {
		found = append(found, slices.DeleteFunc(d.node.Search(ctx, query, maxTools), inAddress)...)
	}
	for _, t := range found[:min(len(found), maxTools)] {
		list.Tools = append(list.Tools, newToolView(t))
	}
	return list, nil
}

// tool returns the tool at an address as it is now, or nil if there is none.
func (d *Dashboard) tool(r *http.Request) (*toolView, error) {
	ctx, cancel := context.WithTimeout(r.Context(), listTimeout)
	defer cancel()
	address := r.FormValue("address")
	for _, t := range d.node.Tools(ctx) {
		if t.Address == address {
			return new(newToolView(t)), nil
		}
	}
	return nil, nil
}

type heldList struct {
	Total int        `json:"total"`
	Tools []heldView `json:"tools"`
}

// A heldView is a held tool for a person to vet. Nothing in it is cut short, and Address and
// Changes have an escape for each character that would not show.
type heldView struct {
	approval
	Address string       `json:"address"`
	New     bool         `json:"new"`
	Changes []changeView `json:"changes"`
}

// An approval names one definition of a tool.
type approval struct {
	Source string `json:"source"`
	Name   string `json:"name"`
	Digest string `json:"digest"`
}

// A changeView has indented JSON on each side, or "" where the part is absent.
type changeView struct {
	Path string `json:"path"`
	Old  string `json:"old"`
	New  string `json:"new"`
}

func (d *Dashboard) heldTools(r *http.Request) (heldList, error) {
	held, err := d.node.HeldTools(r.Context(), "")
	list := heldList{Total: len(held), Tools: []heldView{}}
	for _, t := range held[:min(len(held), maxHeldTools)] {
		view := heldView{
			approval: approval{Source: t.Source, Name: t.Name, Digest: t.Digest},
			Address:  t.Source + "/" + terminal.Visible(t.Name),
			New:      t.New,
			Changes:  []changeView{},
		}
		for _, change := range t.Changes {
			view.Changes = append(view.Changes, changeView{Path: visiblePath(change.Path), Old: visibleJSON(change.Old), New: visibleJSON(change.New)})
		}
		list.Tools = append(list.Tools, view)
	}
	return list, err
}

func visiblePath(keys []string) string {
	var parts []string
	for _, key := range keys {
		if key == "" || strings.ContainsAny(key, `. "`) {
			key = strconv.Quote(key)
		}
		parts = append(parts, terminal.Visible(key))
	}
	return strings.Join(parts, ".")
}

func visibleJSON(value json.RawMessage) string {
	var indented bytes.Buffer
	err := json.Indent(&indented, value, "", "  ")
	if err != nil {
		return terminal.Visible(string(value))
	}
	lines := strings.Split(indented.String(), "\n")
	for i, line := range lines {
		lines[i] = terminal.Visible(line)
	}
	return strings.Join(lines, "\n")
}

// approve takes the digest that the page showed, so it fails if the tool has changed since.
func (d *Dashboard) approve(r *http.Request) (struct{}, error) {
	var shown approval
	err := json.NewDecoder(r.Body).Decode(&shown)
	if err != nil {
		return struct{}{}, fmt.Errorf("read the approval: %w", err)
	}
	return struct{}{}, d.node.Approve(r.Context(), runtime.HeldTool{Source: shown.Source, Name: shown.Name, Digest: shown.Digest})
}
