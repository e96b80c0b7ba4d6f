package runtime

type frontPart struct{}

func (n *Node) startFront() error { return nil }

func (n *Node) reloadFront(Config) error { return nil }
