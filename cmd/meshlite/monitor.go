package main

import (
	"io"
	"net/http"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/dashboard"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/metrics"
	"github.com/meshlite/meshlite/runtime"
)

// mountMonitor adds the routes that are for operators, and returns the dashboard.
func mountMonitor(mux *http.ServeMux, node *runtime.Node) *dashboard.Dashboard {
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	// A sick source leaves the node ready: taking it out of rotation would take the healthy ones too.
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if node.Draining() {
			http.Error(w, "draining", http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	})
	mux.Handle("GET /metrics", metrics.Handler(node))
	ui := dashboard.New(node)
	mux.Handle("/ui/", ui)
	return ui
}
