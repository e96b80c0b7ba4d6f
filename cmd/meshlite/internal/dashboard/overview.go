package dashboard

import (
	"net/http"
	"time"

	"github.com/meshlite/meshlite/runtime"
)

// A nodeState is what the page polls for, whichever view it shows.
type nodeState struct {
	Status  runtime.Status  `json:"status"`
	Peers   []runtime.Peer  `json:"peers"`
	Metrics runtime.Metrics `json:"metrics"`
	// Now is by the node's clock, which the browser's may not match.
	Now time.Time `json:"now"`
}

func (d *Dashboard) state(*http.Request) (nodeState, error) {
	return nodeState{Status: d.node.Status(), Peers: d.node.Peers(), Metrics: d.node.Metrics(), Now: time.Now()}, nil
}
