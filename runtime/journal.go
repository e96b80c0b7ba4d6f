package runtime

import "github.com/meshlite/meshlite/runtime/internal/dispatch"

// Journal bounds the record of calls.
type Journal struct{}

type recordPart struct{}

func (n *Node) startRecords() error { return nil }

func (n *Node) observe(dispatch.Record) {}
