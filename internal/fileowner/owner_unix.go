//go:build unix

package fileowner

import (
	"os"
	"syscall"
)

// Copy gives the file to the owner of from, so that a service can still open a file
// after root has replaced it. Only root can give a file away, and nobody else
// needs to, so a failure is ignored.
func Copy(from, to string) {
	info, err := os.Stat(from)
	if err != nil {
		return
	}
	if owner, ok := info.Sys().(*syscall.Stat_t); ok {
		_ = os.Chown(to, int(owner.Uid), int(owner.Gid))
	}
}
