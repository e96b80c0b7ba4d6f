package main

import (
	"os"
	"runtime"
)

// heapFloor is how much garbage may gather between collections, however little is in use.
const heapFloor = 16 << 20

// raiseHeapFloor spares a busy node, whose live heap is a few megabytes, a hundred collections
// a second. The collector counts the ballast, which is never touched and so takes no memory.
// An operator who tunes the collector is left to it.
func raiseHeapFloor() (release func()) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return func() {}
	}
	ballast := make([]byte, heapFloor)
	return func() { runtime.KeepAlive(ballast) }
}
