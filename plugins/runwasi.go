package plugins

// A guest with a scheduler of its own, such as Go's, must wait for its timers and its steps at once.
// WASI has poll_oneoff for that. So in a run standard input does not block, and is ready for
// reading when a step has ended.

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/tetratelabs/wazero/api"

	"github.com/meshlite/meshlite/internal/durable"
)

// These are from the specification of WASI preview 1.
const (
	subscriptionSize  = 48
	eventSize         = 32
	eventClock        = 0
	eventRead         = 1
	flagNonblock      = 4
	errnoInvalid      = 28
	errnoNotSupported = 58
)

// These are the offsets of a subscription's fields. The source is its clock or its file descriptor.
const (
	subscriptionKind    = 8
	subscriptionSource  = 16
	subscriptionTimeout = 24
	subscriptionFlags   = 40
)

// maxSubscriptions bounds the work that one call of poll_oneoff can ask of the host's own code.
const maxSubscriptions = 1 << 16

// wasiInRuns has the functions of WASI that differ in a run. Each is given the usual one to call.
var wasiInRuns = map[string]func(inv *invocation, usual func(), memory api.Memory, stack []uint64){
	"poll_oneoff":   pollInRun,
	"fd_fdstat_get": fdstatInRun,
}

func fdstatInRun(_ *invocation, usual func(), memory api.Memory, stack []uint64) {
	const flagsOffset = 2
	descriptor, fdstat := uint32(stack[0]), stack[1]
	usual()
	if descriptor == 0 && stack[0] == 0 {
		guestBytes(memory, fdstat, flagsOffset+1)[flagsOffset] |= flagNonblock
	}
}

// pollInRun waits for the shortest of the timers, or for a step if standard input is among the subscriptions.
func pollInRun(inv *invocation, _ func(), memory api.Memory, stack []uint64) {
	in, out, count, countOut := stack[0], stack[1], uint64(uint32(stack[2])), stack[3]
	stack[0] = errnoInvalid
	if count == 0 || count > maxSubscriptions {
		return
	}

	var timer, input []byte // the subscriptions that may end the wait
	sleep := durable.Forever
	for subscription := range slices.Chunk(guestBytes(memory, in, count*subscriptionSize), subscriptionSize) {
		kind := subscription[subscriptionKind]
		switch {
		case kind == eventRead && binary.LittleEndian.Uint32(subscription[subscriptionSource:]) == 0:
			input = subscription
		case kind == eventClock && binary.LittleEndian.Uint16(subscription[subscriptionFlags:]) == 0: // A relative time.
			timeout := time.Duration(min(binary.LittleEndian.Uint64(subscription[subscriptionTimeout:]), uint64(durable.Forever-1)))
			if timeout < sleep {
				timer = subscription
				sleep = timeout
			}
		default:
			stack[0] = errnoNotSupported
			return
		}
	}

	ready := timer
	switch {
	case input != nil && (inv.instance.run.ended != nil || sleep > 0 && inv.awaitStep(sleep)):
		ready = input
	case input == nil && sleep > 0:
		inv.waitInRun(durable.Wait{Step: durable.NoStep, Sleep: sleep})
	}
	var event [eventSize]byte
	copy(event[:8], ready) // The guest's own name for the subscription.
	event[10] = ready[subscriptionKind]
	copy(guestBytes(memory, out, eventSize), event[:])
	binary.LittleEndian.PutUint32(guestBytes(memory, countOut, 4), 1)
	stack[0] = 0
}
