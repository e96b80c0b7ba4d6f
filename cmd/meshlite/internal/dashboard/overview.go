package dashboard

import (
	"net/http"

	"github.com/meshlite/meshlite/runtime"
)

// A nodeState is what the page polls for, whichever view it shows.
type nodeState struct {
	Status  runtime.Status  `json:"status"`
	Peers   []runtime.Peer  `json:"peers"`
	Metrics runtime.Metrics `json:"metrics"`
}

func (d *Dashboard) state(*http.Request) (nodeState, error) {
	return nodeState{Status: d.node.Status(), Peers: d.node.Peers(), Metrics: d.node.Metrics()}, nil
}
