//go:build unix

package child

import "golang.org/x/sys/unix"

// Behind reports whether the child has yet to read some of what was written to it.
func (p *Process) Behind() (behind bool) {
	if conn, err := p.childStdin.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { // it fails only once the child is gone
			polled := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
			_, err := unix.Poll(polled, 0)
			behind = err != nil || polled[0].Revents&unix.POLLIN != 0
		})
	}
	return behind
}
