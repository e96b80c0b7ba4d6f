package runtime

import "github.com/meshlite/meshlite/runtime/internal/dispatch"

type taskPart struct{}

func (taskPart) running() int { return 0 }

func (n *Node) newKeeper() dispatch.Keeper { return nil }

func (n *Node) startTasks() error { return nil }
