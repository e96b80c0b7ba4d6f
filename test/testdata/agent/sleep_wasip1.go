package main

import (
	"fmt"
	"time"
	"unsafe"
)

//go:wasmimport wasi_snapshot_preview1 clock_time_get
func clockTimeGet(clock uint32, precision uint64, now *uint64) (errno uint32)

//go:wasmimport wasi_snapshot_preview1 poll_oneoff
func pollOneoff(subscriptions, events unsafe.Pointer, count uint32, ready *uint32) (errno uint32)

// sleepUntil waits for an absolute time, as Python does and Go does not. That time is d from now.
func sleepUntil(clock uint32, d time.Duration) (string, error) {
	var began, ended uint64
	clockTimeGet(clock, 0, &began)
	deadline := began + uint64(d)
	const absolute = 1
	subscription := [6]uint64{2: uint64(clock), 3: deadline, 5: absolute}
	given := subscription
	var event [4]uint64
	var ready uint32
	if errno := pollOneoff(unsafe.Pointer(&subscription), unsafe.Pointer(&event), 1, &ready); errno != 0 {
		return "", fmt.Errorf("poll_oneoff gave the error %d", errno)
	}
	clockTimeGet(clock, 0, &ended)
	return fmt.Sprintf("slept %t, events %d, intact %t", ended >= deadline, ready, subscription == given), nil
}
