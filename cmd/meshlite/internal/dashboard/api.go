package dashboard

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

// These bound what the page is sent and may send.
const (
	maxCalls         = 50
	maxTools         = 200
	maxTextBytes     = 200_000
	maxArgumentBytes = 4 << 20
)

func (d *Dashboard) calls(r *http.Request) ([]runtime.CallRecord, error) {
	return d.node.Calls(r.Context(), runtime.CallFilter{Limit: maxCalls, Status: r.FormValue("status")})
}

type toolList struct {
	Total int            `json:"total"` // of all the node's tools
	Tools []runtime.Tool `json:"tools"`
}

// tools returns those whose address holds the query, and then those that its words find.
func (d *Dashboard) tools(r *http.Request) (toolList, error) {
	query := strings.TrimSpace(r.FormValue("query"))
	all := d.node.Tools(r.Context())
	inAddress := func(t runtime.Tool) bool {
		return strings.Contains(strings.ToLower(t.Address), strings.ToLower(query))
	}
	list := toolList{Total: len(all)}
	list.Tools = slices.DeleteFunc(all, func(t runtime.Tool) bool { return !inAddress(t) })
	if query != "" {
		found := d.node.Search(r.Context(), query, maxTools)
		found = slices.DeleteFunc(found, inAddress)
		list.Tools = append(list.Tools, found...)
	}
	list.Tools = list.Tools[:min(len(list.Tools), maxTools)]
	return list, nil
}

// A resultView is a call's result or error as text. The page never parses a result, which would
// round large numbers.
type resultView struct {
	Failed bool   `json:"failed"`
	Text   string `json:"text"`
	JSON   string `json:"json"`
}

func newResultView(result tool.Result, err error) resultView {
	if err != nil {
		return resultView{Failed: true, Text: err.Error()}
	}
	return resultView{Failed: result.IsError, Text: forDisplay([]byte(result.Text())), JSON: forDisplay(result.JSON)}
}

// forDisplay indents text if it is JSON, and cuts it to a length that a page can hold.
func forDisplay(text []byte) string {
	if len(text) > maxTextBytes {
		return fmt.Sprintf("%s… (%d bytes in all)", text[:maxTextBytes], len(text))
	}
	var indented bytes.Buffer
	err := json.Indent(&indented, text, "", "  ")
	if err != nil || indented.Len() > 10*maxTextBytes {
		return string(text)
	}
	return indented.String()
}

func (d *Dashboard) call(r *http.Request) (resultView, error) {
	arguments, err := io.ReadAll(r.Body)
	if err != nil {
		return resultView{}, err
	}
	if !json.Valid(arguments) || !bytes.HasPrefix(bytes.TrimSpace(arguments), []byte("{")) {
		return resultView{}, errors.New("the arguments are not a JSON object")
	}
	result, err := d.node.Call(r.Context(), r.URL.Query().Get("address"), json.RawMessage(arguments))
	return newResultView(result, err), nil
}
