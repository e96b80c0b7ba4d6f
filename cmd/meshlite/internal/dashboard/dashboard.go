// Package dashboard serves the page at /ui/ and the API behind it. The page is plain files
// with no build step. It acts as the node's owner, so its API needs a browser session.
// [New] lists the routes, and session.go signs a browser in. page/main.js says how a view is added.
package dashboard

import (
	"embed"
	"io/fs"
	"net/http"
	"sync"

	"github.com/meshlite/meshlite/runtime"
)

//go:embed page/*.html page/*.css page/*.js page/*.svg
var files embed.FS

// contentSecurityPolicy lets the page load only its own files, and makes any attempt to turn
// text into markup fail. Data URLs are for the images and sounds in results.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; media-src data:; " +
	"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// A Dashboard is an [http.Handler] for /ui/ and what is below it.
type Dashboard struct {
	node     *runtime.Node
	routes   *http.ServeMux
	codes    secretSet // each can be traded once for a browser session
	sessions secretSet
	// answers has a chan json.RawMessage for each open question of a call, by the question's id.
	answers sync.Map

	taskListing taskListing
}

// New returns the dashboard of a node.
func New(node *runtime.Node) *Dashboard {
	d := &Dashboard{
		node:     node,
		routes:   http.NewServeMux(),
		codes:    secretSet{lifetime: codeLifetime},
		sessions: secretSet{lifetime: sessionLifetime},
	}
	page, _ := fs.Sub(files, "page") // the folder is embedded
	d.routes.Handle("GET /ui/", http.StripPrefix("/ui", http.FileServerFS(page)))
	d.routes.HandleFunc("POST /ui/api/session", d.startSession)
	d.routes.Handle("GET /ui/api/state", signedIn(d, d.state))

	d.routes.Handle("GET /ui/api/tools", signedIn(d, d.tools))
	d.routes.Handle("GET /ui/api/tool", signedIn(d, d.tool))
	d.routes.Handle("GET /ui/api/held", signedIn(d, d.heldTools))
	d.routes.Handle("POST /ui/api/approve", signedIn(d, d.approve))
	d.routes.HandleFunc("POST /ui/api/call", d.serveCall)
	d.routes.Handle("POST /ui/api/answers/{id}", signedIn(d, d.answer))
	d.routes.Handle("GET /ui/api/resource", signedIn(d, d.resource))
	d.routes.Handle("GET /ui/api/calls", signedIn(d, d.calls))
	d.routes.Handle("GET /ui/api/events", signedIn(d, d.events))
	d.routes.Handle("GET /ui/api/tokens", signedIn(d, d.tokens))

	d.routes.Handle("GET /ui/api/tasks", signedIn(d, d.tasks))
	d.routes.Handle("POST /ui/api/tasks", signedIn(d, d.startTask))
	d.routes.Handle("GET /ui/api/tasks/{id}", signedIn(d, d.task))
	d.routes.Handle("POST /ui/api/tasks/{id}/cancel", signedIn(d, d.cancelTask))
	d.routes.Handle("POST /ui/api/tasks/{id}/answer", signedIn(d, d.answerTask))
	d.routes.Handle("POST /ui/api/tasks/{id}/signal", signedIn(d, d.signalTask))
	return d
}

func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Security-Policy", contentSecurityPolicy)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Referrer-Policy", "no-referrer")
	w.Header().Set("Cache-Control", "no-store")
	d.routes.ServeHTTP(w, r)
}
