//go:build !unix

package fileowner

// Copy has nothing to do where a new file takes its permissions from its folder.
func Copy(_, _ string) {}
