package testkit

import (
	"runtime/debug"
	"slices"
	"testing"
)

// WantAllocs fails the test if run makes more allocations than most, on all goroutines
// together. It skips the test under the race detector, which makes pools lose their items.
func WantAllocs(t testing.TB, most float64, run func()) {
	t.Helper()
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("allocations are not counted under the race detector")
	}
	if got := testing.AllocsPerRun(2000, run); got > most {
		t.Errorf("got %v allocations, want at most %v", got, most)
	}
}
