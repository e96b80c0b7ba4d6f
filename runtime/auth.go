package runtime

// Auth says how HTTP clients prove who they are.
type Auth struct{}

func (Config) checkAuth() error { return nil }
