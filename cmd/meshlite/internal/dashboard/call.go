package dashboard

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"

	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

// withPageCapabilities declares the questions that page/question.js can put to the operator.
func withPageCapabilities(call *tool.Call) {
	call.Caller.Capabilities = json.RawMessage(`{"elicitation":{"form":{},"url":{}},"sampling":{}}`)
}

// maxOpenQuestions bounds those of one call.
const maxOpenQuestions = 16

// A questionView is a question for page/question.js.
type questionView struct {
	Method tool.Method `json:"method"`
	// Params is JSON, as text so that the page keeps its numbers whole.
	Params string `json:"params"`
}

func newQuestionView(question runtime.Question) questionView {
	return questionView{Method: question.Method, Params: string(question.Params)}
}

// A callState is what the page knows of a call that runs.
type callState struct {
	Running   bool           `json:"running"`
	Progress  *progress      `json:"progress,omitempty"`
	Questions []openQuestion `json:"questions,omitempty"`
}

type progress struct {
	Done    float64 `json:"done"`
	Total   float64 `json:"total"`
	Message string  `json:"message"`
}

type openQuestion struct {
	questionView
	ID string `json:"id"`
}

// A liveCall collects what a tool says while it runs. Only the latest state is sent, so a slow
// page never holds the tool up.
type liveCall struct {
	answers *sync.Map     // see Dashboard.answers
	changed chan struct{} // holds one signal

	mu    sync.Mutex
	state callState
}

// change replaces the state's members, and never alters what they point to.
func (c *liveCall) change(edit func(*callState)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	edit(&c.state)
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

func (c *liveCall) current() callState {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state
}

func (c *liveCall) report(done, total float64, message string) {
	c.change(func(state *callState) { state.Progress = &progress{Done: done, Total: total, Message: message} })
}

func (c *liveCall) ask(ctx context.Context, method tool.Method, params json.RawMessage) (json.RawMessage, error) {
	question := openQuestion{questionView: newQuestionView(runtime.Question{Method: method, Params: params}), ID: rand.Text()}
	answer := make(chan json.RawMessage, 1)
	c.answers.Store(question.ID, answer)
	defer c.answers.Delete(question.ID)

	hasRoom := false
	c.change(func(state *callState) {
		hasRoom = len(state.Questions) < maxOpenQuestions
		if hasRoom {
			state.Questions = append(slices.Clip(state.Questions), question)
		}
	})
	if !hasRoom {
		return nil, &tool.RPCError{Code: tool.RPCInternal, Message: "too many questions are open at once"}
	}
	defer c.change(func(state *callState) {
		state.Questions = slices.DeleteFunc(slices.Clone(state.Questions), func(q openQuestion) bool { return q == question })
	})
	select {
	case result := <-answer:
		return result, nil
	case <-ctx.Done():
		return nil, tool.Interrupted(ctx, tool.Unknown)
	}
}

// serveCall answers with lines of JSON: a [callState] for each change, and then a [resultView].
// The page cancels the call by closing the request.
func (d *Dashboard) serveCall(w http.ResponseWriter, r *http.Request) {
	send := func(state callState) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(state) // If the page has gone, the call is being cancelled.
		_ = http.NewResponseController(w).Flush()
	}
	signedIn(d, func(r *http.Request) (resultView, error) { return d.call(r, send) })(w, r)
}

func (d *Dashboard) call(r *http.Request, send func(callState)) (resultView, error) {
	arguments, err := readObject(r, "the arguments are")
	if err != nil {
		return resultView{}, err
	}
	live := &liveCall{answers: &d.answers, changed: make(chan struct{}, 1), state: callState{Running: true}}
	ended := make(chan resultView, 1)
	go func() {
		options := []runtime.CallOption{runtime.WithProgress(live.report), runtime.WithAnswers(live.ask), withPageCapabilities}
		ended <- newResultView(d.node.Call(r.Context(), r.URL.Query().Get("address"), arguments, options...))
	}()
	for {
		select {
		case <-live.changed:
			send(live.current())
		case view := <-ended:
			return view, nil
		}
	}
}

// answer passes MCP's result for a question to the call that waits for it.
func (d *Dashboard) answer(r *http.Request) (struct{}, error) {
	result, err := readObject(r, "the answer is")
	if err != nil {
		return struct{}{}, err
	}
	waiting, found := d.answers.LoadAndDelete(r.PathValue("id"))
	if !found {
		return struct{}{}, errors.New("the tool no longer waits for this answer")
	}
	waiting.(chan json.RawMessage) <- result
	return struct{}{}, nil
}

// resource reads what a link in a result points to.
func (d *Dashboard) resource(r *http.Request) (resultView, error) {
	return newResultView(d.node.Do(r.Context(), tool.Call{Method: tool.ReadResource, Name: r.FormValue("uri")})), nil
}

// readObject returns a request's body. subject begins the error for one that is no JSON object.
func readObject(r *http.Request, subject string) (json.RawMessage, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	if !json.Valid(body) || !bytes.HasPrefix(bytes.TrimSpace(body), []byte("{")) {
		return nil, errors.New(subject + " not a JSON object")
	}
	return body, nil
}
