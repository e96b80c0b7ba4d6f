package plugins

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/meshlite/meshlite/internal/durable"
	"github.com/meshlite/meshlite/plugins/internal/jsweb"
	"github.com/meshlite/meshlite/plugins/internal/quickjs"
)

// A jsFunction is a function of the host's that a bundle can call. docs/plugin-abi.md specifies them.
type jsFunction struct {
	// serve gets the arguments as a list. Its error is thrown in the guest.
	serve func(d *jsDriver, arguments quickjs.Value) (quickjs.Value, error)
	// pure says that the result depends on the arguments alone, or that serve sets observed itself.
	pure bool
}

var jsFunctions = map[string]jsFunction{
	"call":   {serve: (*jsDriver).hostCall, pure: true},
	"cancel": {serve: (*jsDriver).cancelStep, pure: true},
	"now":    {serve: (*jsDriver).now},
	"random": {serve: (*jsDriver).random},
	"encode": {serve: (*jsDriver).encode, pure: true},
	"decode": {serve: (*jsDriver).decode, pure: true},
	"print":  {serve: (*jsDriver).print, pure: true},
	"locate": {serve: (*jsDriver).locate, pure: true},

	"parseURL":   pureFunction(jsweb.ParseURL),
	"changeURL":  pureFunction(jsweb.ChangeURL),
	"decodeText": pureFunction(jsweb.DecodeText),
	"statusText": pureFunction(jsweb.StatusText),
	"command":    {serve: (*jsDriver).command, pure: true},
	"exit":       {serve: (*jsDriver).exit},
	"file":       {serve: (*jsDriver).file},
}

// pureFunction returns a function that knows nothing of its instance.
func pureFunction(serve func(arguments quickjs.Value) (quickjs.Value, error)) jsFunction {
	return jsFunction{pure: true, serve: func(_ *jsDriver, arguments quickjs.Value) (quickjs.Value, error) { return serve(arguments) }}
}

// jsFunctionNames is in order, so that every engine starts with the same memory.
var jsFunctionNames = sync.OnceValue(func() []string { return slices.Sorted(maps.Keys(jsFunctions)) })

// Call implements [quickjs.Host].
func (d *jsDriver) Call(name string, arguments quickjs.Value) (quickjs.Value, error) {
	function, found := jsFunctions[name]
	if !found {
		return quickjs.Value{}, fmt.Errorf("the host has no function %q", name)
	}
	inv := d.instance.invocation
	if name != "locate" { // A guest that has run out of memory may still say where.
		inv.stopIfRefusedMemory()
	}
	d.observed = d.observed || !function.pure
	result, err := function.serve(d, arguments)
	inv.yield()
	return result, err
}

// monotonicEpoch is the zero of the clock that never goes back, outside a run.
var monotonicEpoch = time.Now()

// Nanoseconds implements [quickjs.Host].
func (d *jsDriver) Nanoseconds(monotonic bool) int64 {
	d.observed = true
	switch run := d.instance.run; {
	case run != nil:
		return run.Now().UnixNano()
	case monotonic:
		return int64(time.Since(monotonicEpoch))
	default:
		return time.Now().UnixNano()
	}
}

// Random implements [quickjs.Host].
func (d *jsDriver) Random(buffer []byte) {
	d.observed = true
	source := rand.Reader
	if d.instance.run != nil {
		source = d.instance.run
	}
	_, _ = io.ReadFull(source, buffer) // Neither source fails.
	d.instance.invocation.yield()
}

// Stderr implements [quickjs.Host].
func (d *jsDriver) Stderr() io.Writer { return d.stderr }

// Yield implements [quickjs.Host].
func (d *jsDriver) Yield() { d.instance.invocation.yield() }

// hostCall makes a host call of the native ABI.
func (d *jsDriver) hostCall(arguments quickjs.Value) (quickjs.Value, error) {
	name := arguments.At(0).String()
	call, found := hostCalls[name]
	if !found {
		return quickjs.Value{}, fmt.Errorf("the plugin needs the host call %.40q, which this meshlite does not have", name)
	}
	d.observed = d.observed || name != "log" && name != "require"
	request := messageOf(arguments.List[1:])

	inv := d.instance.invocation
	inRun := d.instance.run != nil && inv.call != nil
	d.instance.turn.Release()
	var reply durable.Reply
	switch {
	case name == "step_start" && !inRun:
		reply = inv.plugin.replyOf(d.startStep(request))
	case name == "step_wait" && !inRun:
		reply.Message = d.waitForStep(request.nextDuration())
	default:
		reply = inv.serveHostCall(name, &call, request)
	}
	return quickjs.List(quickjs.Bool(reply.Failed), quickjs.Bytes(reply.Message)), nil
}

// startStep is step_start outside a run. A server has one more kind of step, which reads its input.
func (d *jsDriver) startStep(request message) (message, error) {
	name := request.nextText()
	call := hostCall{plan: d.planReadInput}
	if name != readInputStep || d.stdin == nil {
		call = hostCalls[name]
	}
	return d.steps.start(d.instance.invocation, name, call, request.next())
}

// cancelStep finds no step in a run, whose steps end as its log says.
func (d *jsDriver) cancelStep(arguments quickjs.Value) (quickjs.Value, error) {
	d.steps.cancelOne(clampToUint64(arguments.At(0).Number))
	return quickjs.Value{}, nil
}

// messageOf encodes JavaScript values as the fields of a message.
func messageOf(fields []quickjs.Value) message {
	var encoded message
	for _, field := range fields {
		encoded = encoded.addBytes(fieldOf(field))
	}
	return encoded
}

func fieldOf(value quickjs.Value) []byte {
	switch value.Kind {
	case quickjs.KindList:
		return messageOf(value.List)
	case quickjs.KindNumber, quickjs.KindBool:
		return binary.LittleEndian.AppendUint64(nil, clampToUint64(value.Number))
	default:
		return value.Bytes
	}
}

// clampToUint64 rounds up, so that a timeout of half a millisecond is not taken for none.
func clampToUint64(number float64) uint64 {
	switch {
	case number >= math.MaxUint64:
		return math.MaxUint64
	case number > 0:
		return uint64(math.Ceil(number))
	default:
		return 0
	}
}

func (d *jsDriver) now(quickjs.Value) (quickjs.Value, error) {
	const monotonic = true
	return quickjs.Number(float64(d.Nanoseconds(monotonic)) / float64(time.Millisecond)), nil
}

func (d *jsDriver) random(arguments quickjs.Value) (quickjs.Value, error) {
	const maxSize = 1 << 16
	size := clampToUint64(arguments.At(0).Number)
	if size > maxSize {
		return quickjs.Value{}, fmt.Errorf("no more than %d random bytes can be had at once", maxSize)
	}
	buffer := make([]byte, size)
	d.Random(buffer)
	return quickjs.Bytes(buffer), nil
}

func (*jsDriver) encode(arguments quickjs.Value) (quickjs.Value, error) {
	return quickjs.Bytes(arguments.At(0).Bytes), nil
}

func (*jsDriver) decode(arguments quickjs.Value) (quickjs.Value, error) {
	return quickjs.Text(arguments.At(0).Bytes), nil
}

func (d *jsDriver) print(arguments quickjs.Value) (quickjs.Value, error) {
	if d.monitor != nil {
		d.monitor.Print(arguments.At(1).Bytes)
		return quickjs.Value{}, nil
	}
	const standardOutput = 1
	to := d.stderr
	if arguments.At(0).Number == standardOutput {
		to = d.stdout
	}
	d.instance.turn.Release()
	_, err := to.Write(arguments.At(1).Bytes)
	if errors.Is(err, io.ErrClosedPipe) {
		err = &quickjs.Error{Code: "EPIPE", Message: "standard output is closed"}
	}
	return quickjs.Value{}, err
}

func (d *jsDriver) locate(arguments quickjs.Value) (quickjs.Value, error) {
	return quickjs.String(d.instance.code.js.locator.Locate(arguments.At(0).String())), nil
}
