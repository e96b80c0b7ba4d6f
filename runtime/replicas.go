package runtime

import "context"

type replicaPart struct{}

func (n *Node) startReplicas() error { return nil }

// alive reports whether the run of a node that runner names is still going.
func (n *Node) alive(_ context.Context, runner string) (bool, error) { return runner == n.runner, nil }
