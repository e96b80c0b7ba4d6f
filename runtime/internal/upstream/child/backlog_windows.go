package child

// Behind reports false, since looking into a pipe here blocks while the child waits to read it.
func (*Process) Behind() bool { return false }
