//go:build unix && !linux

package child

import (
	"os"
	"syscall"
)

// dieWithParent is left to the watchdog here.
func dieWithParent(*syscall.SysProcAttr) {}

// descendants cannot be listed here, so only the process group is ended.
func descendants(int) []*os.Process { return nil }
