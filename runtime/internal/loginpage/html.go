package loginpage

// This file writes the pages. It uses no template package, since that would keep the linker from
// dropping the unused methods of every program that embeds a node.

import (
	"errors"
	"fmt"
	"html"
	"net/http"

	"github.com/meshlite/meshlite/tool"
)

const pageFormat = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>%[1]s · meshlite</title>
<style>body { font: 1rem/1.5 system-ui, sans-serif; max-width: 34rem; margin: 4rem auto; padding: 0 1rem } input, button { font: inherit }</style>
<h1>%[1]s</h1>
<p>%[2]s</p>
%[3]s`

const tokenForm = `<form method="post">
<label>Token <input type="password" name="token" autocomplete="off" required autofocus></label>
<button>Continue</button>
</form>
`

// content is what a page says. Its texts are plain.
type content struct {
	Title, Text string
	HasForm     bool
}

func setHeaders(w http.ResponseWriter) {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'")
	// With no-referrer, a browser would send the form with the origin "null", which is refused.
	header.Set("Referrer-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")
}

func show(w http.ResponseWriter, status int, c content) {
	form := ""
	if c.HasForm {
		form = tokenForm
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	fmt.Fprintf(w, pageFormat, html.EscapeString(c.Title), html.EscapeString(c.Text), form)
}

// showForm asks for the user's token. The problem is what was wrong with the last one, or empty.
func showForm(w http.ResponseWriter, source, problem string) {
	text := "First show who you are. Enter the token with which your own client reaches this meshlite node, and never one that somebody has sent you."
	if problem != "" {
		text = "That did not work: " + problem + ". " + text
	}
	w.Header().Set("WWW-Authenticate", `Bearer realm="meshlite"`)
	show(w, http.StatusUnauthorized, content{Title: "Log in to " + source, Text: text, HasForm: true})
}

func showError(w http.ResponseWriter, status int, message string) {
	show(w, status, content{Title: "Not logged in", Text: "Nothing has changed: " + message + "."})
}

func showFailure(w http.ResponseWriter, err error) {
	failure, ok := errors.AsType[*tool.Error](err)
	switch {
	case !ok:
		showError(w, http.StatusBadRequest, err.Error())
	case failure.Code == tool.Denied:
		showError(w, http.StatusForbidden, failure.Message)
	case failure.Code == tool.Unavailable || failure.Code == tool.Timeout:
		showError(w, http.StatusServiceUnavailable, failure.Message)
	default:
		showError(w, http.StatusBadRequest, failure.Message)
	}
}
