package main

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/terminal"
	"github.com/meshlite/meshlite/tool"
)

// A resultFormat is how a command prints a tool's result.
type resultFormat struct{ json, raw bool }

func (f *resultFormat) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.json, "json", false, "print the whole result as JSON")
	cmd.Flags().BoolVar(&f.raw, "raw", false, "write text and binary content byte for byte, to a file or a pipe")
	cmd.MarkFlagsMutuallyExclusive("json", "raw")
}

// A content is one item of a result's content, or the resource embedded in one.
type content struct {
	Type     string   `json:"type"`
	Text     *string  `json:"text"`
	Data     string   `json:"data"`
	Blob     string   `json:"blob"`
	MIMEType string   `json:"mimeType"`
	URI      string   `json:"uri"`
	Resource *content `json:"resource"`
}

// printResult writes a result to stdout, or the tool's own failure to stderr.
func (a *app) printResult(result json.RawMessage, format resultFormat) error {
	var body struct {
		Content    []json.RawMessage `json:"content"`
		Structured json.RawMessage   `json:"structuredContent"`
		IsError    bool              `json:"isError"`
	}
	understood := json.Unmarshal(result, &body) == nil
	to := a.out
	if body.IsError {
		to = a.err
	}
	a.err.Clear()
	var err error
	switch {
	case format.json || !understood:
		err = a.out.JSON(result)
	case len(body.Content) == 0 && body.Structured != nil:
		err = to.JSON(body.Structured)
	case len(body.Content) == 0 && body.IsError:
		to.Line("the tool failed, and gave no reason")
	default:
		for _, item := range body.Content {
			err = cmp.Or(err, printContent(to, item, format.raw && !to.IsTerminal()))
		}
	}
	if err == nil && body.IsError {
		return errReported
	}
	return err
}

// printFailure returns err. With asJSON, it first prints a failed call as an MCP client would
// get it, so that a script can read the code. The failure matters more than one to print it.
func (a *app) printFailure(err error, asJSON bool) error {
	if !asJSON {
		return err
	}
	if failure, ok := errors.AsType[*tool.Error](err); ok {
		_ = a.out.JSON(failedResult(failure))
	} else if own, ok := errors.AsType[*tool.RPCError](err); ok {
		_ = a.out.JSON(map[string]*tool.RPCError{"error": own})
	}
	return err
}

func failedResult(failure *tool.Error) map[string]any {
	details := struct {
		Code       tool.Code    `json:"code"`
		Source     string       `json:"source"`
		Outcome    tool.Outcome `json:"outcome"`
		Node       string       `json:"node,omitempty"`
		RetryAfter int64        `json:"retryAfterMs,omitempty"`
	}{failure.Code, failure.Source, failure.Outcome, failure.Node, failure.RetryAfter.Milliseconds()}
	return map[string]any{
		"content": []map[string]string{{"type": "text", "text": failure.Error()}},
		"isError": true,
		"_meta":   map[string]any{"meshlite/error": details},
	}
}

func printContent(to *terminal.Writer, item json.RawMessage, raw bool) error {
	var c content
	if json.Unmarshal(item, &c) != nil {
		return to.JSONLine(item)
	}
	if c.Resource != nil {
		c.Resource.Type = c.Type
		c = *c.Resource
	}
	data, err := base64.StdEncoding.DecodeString(c.Data + c.Blob)
	switch {
	case c.Text != nil && raw:
		_, err = to.Raw().Write([]byte(*c.Text))
	case c.Text != nil:
		to.Line(*c.Text)
	case err != nil || len(data) == 0:
		return to.JSONLine(item)
	case raw:
		_, err = to.Raw().Write(data)
	default:
		what := strings.Join(strings.Fields(c.Type+" "+c.MIMEType+" "+c.URI), " ")
		to.Line(fmt.Sprintf("[%s, %s; --raw writes it]", what, byteCount(int64(len(data)))))
	}
	return err
}
