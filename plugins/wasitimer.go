package plugins

// WASI's poll_oneoff can wait until a time, which is how Python and C's clock_nanosleep sleep.
// wazero's can wait only for a duration, as can that of a run.

import (
	"context"
	"encoding/binary"
	"math"
	"slices"

	"github.com/tetratelabs/wazero/api"
)

// makeTimersRelative rewrites the absolute times among the arguments of poll_oneoff as durations.
// They are in the guest's memory, so it returns a function that puts them back, or nil if there
// are none. It leaves what is malformed for poll_oneoff to refuse.
func makeTimersRelative(ctx context.Context, module api.Module, stack []uint64) (restore func()) {
	const flagAbsolute = 1
	address, count := uint32(stack[0]), uint32(stack[2])
	if count > maxSubscriptions {
		return nil
	}
	subscriptions, _ := module.Memory().Read(address, count*subscriptionSize)
	for start := 0; start < len(subscriptions); start += subscriptionSize {
		subscription := subscriptions[start:]
		flags := subscription[subscriptionFlags:]
		if subscription[subscriptionKind] != eventClock || binary.LittleEndian.Uint16(flags) != flagAbsolute {
			continue
		}
		if restore == nil {
			original := slices.Clone(subscriptions)
			restore = func() { copy(subscriptions, original) }
		}
		timeout := subscription[subscriptionTimeout:]
		deadline := binary.LittleEndian.Uint64(timeout)
		clock := binary.LittleEndian.Uint32(subscription[subscriptionSource:])
		// The guest's own clock is the one to ask, and it writes the time over the timeout.
		if ok := readClock(ctx, module, clock, address+uint32(start)+subscriptionTimeout); ok {
			now := binary.LittleEndian.Uint64(timeout)
			binary.LittleEndian.PutUint64(timeout, min(max(deadline, now)-now, math.MaxInt64))
			binary.LittleEndian.PutUint16(flags, 0)
		}
	}
	return restore
}

// readClock has WASI write the time on one of a guest's clocks to an address in its memory.
func readClock(ctx context.Context, module api.Module, clock, address uint32) (ok bool) {
	const anyPrecision = 0
	stack := []uint64{uint64(clock), anyPrecision, uint64(address)}
	wazerosWASI()["clock_time_get"].GoFunction().(api.GoModuleFunction).Call(ctx, module, stack)
	return stack[0] == 0
}
