package credentials

// This file sends a caller who has no login to the page that begins one.

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/runtime/internal/upstream/oauth"
	"github.com/meshlite/meshlite/runtime/internal/wire"
	"github.com/meshlite/meshlite/tool"
)

const (
	// maxLoginWait bounds a call's wait for a login that its user has agreed to.
	maxLoginWait = 2 * time.Minute

	// LoginTool stands in for a server's tools while none is known. Without it, nobody could make
	// the call that is answered with a link, and a peer would have no way to have the lists fetched.
	LoginTool           = "meshlite_login"
	loginToolDefinition = `{"name":"` + LoginTool + `","description":"Connect to this server as the user, who may have to log in. Its tools are listed after that.",` +
		`"inputSchema":{"type":"object"}}`
	loggedInText = "The server has accepted the user, and its tools are now listed."
)

// loginNeeded returns why a login may cure the failure of a call that did not run, or nil.
func loginNeeded(err error) error {
	failure, ours := errors.AsType[*tool.Error](err)
	reason, needed := errors.AsType[oauth.LoginNeeded](err)
	if !needed || ours && failure.Outcome != tool.NotRun {
		return nil
	}
	return reason
}

// loginError ends with the link, so that no punctuation can be taken for a part of it.
func (s *Source) loginError(owner Owner, reason error) error {
	failure := tool.Errorf(tool.Denied, tool.NotRun, "%w", reason)
	if link := s.cfg.LoginLink(owner); link != "" {
		failure.Message += fmt.Sprintf("; or, as %s, open %s", owner.Identity, link)
	}
	return failure
}

// askForLogin sends the caller to the link by URL elicitation, if it is capable of that. It reports
// whether the owner then has another login than the one that failed.
func (s *Source) askForLogin(ctx context.Context, call *tool.Call, owner Owner, failed string) bool {
	takesInput := call.Method == tool.CallTool || call.Method == tool.GetPrompt || call.Method == tool.ReadResource
	opensURLs := rawjson.Get(rawjson.Get(call.Caller.Capabilities, "elicitation"), "url") != nil
	if !takesInput || !opensURLs {
		return false
	}
	link := s.cfg.LoginLink(owner)
	if link == "" {
		return false
	}
	// The call must have time left to end with the link, or to run.
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/4*3)
		defer cancel()
	}
	id := rand.Text()
	var params rawjson.Object
	params.AddString("mode", "url")
	params.AddString("message", fmt.Sprintf("Log in to %s, so that it can be used as you.", owner.Source))
	params.AddString("url", link)
	params.AddString("elicitationId", id)
	answer, err := call.Ask(ctx, tool.Elicit, params.Bytes())
	if err != nil || rawjson.GetString(answer, "action") != "accept" || !s.awaitLogin(ctx, owner, failed) {
		return false
	}
	call.Notify(wire.ElicitationComplete, rawjson.Set(nil, "elicitationId", rawjson.Quote(id)))
	return true
}

// awaitLogin reports whether an owner gets another login than the one that failed, on any replica.
func (s *Source) awaitLogin(ctx context.Context, owner Owner, failed string) bool {
	ctx, cancel := context.WithTimeout(ctx, maxLoginWait)
	defer cancel()
	changed := s.cfg.Keeper.Store.Watch(ctx, owner.LoginKey())
	for {
		held, err := s.cfg.Keeper.Read(ctx, owner)
		if err == nil && held.Login != "" && held.Login != failed {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}
