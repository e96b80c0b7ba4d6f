package quickjs

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

// A Kind is one of the types that cross between Go and JavaScript.
type Kind uint8

// The kinds. Null and symbols arrive as undefined, and any typed array as its bytes.
const (
	KindUndefined Kind = iota
	KindBool
	KindNumber
	KindText
	KindBytes
	KindList
)

// A Value is a copy of a JavaScript value. The zero Value is undefined.
type Value struct {
	Kind   Kind
	Number float64 // 1 for true
	Bytes  []byte  // valid UTF-8 for text
	List   []Value
}

// Text returns a string, in which what is not valid UTF-8 becomes U+FFFD, as many times as on the web.
func Text(text []byte) Value {
	if !utf8.Valid(text) {
		text, _ = unicode.UTF8.NewDecoder().Bytes(text) // It replaces, and never fails.
	}
	return Value{Kind: KindText, Bytes: text}
}

// String is [Text] for a Go string.
func String(text string) Value { return Text([]byte(text)) }

// Bytes returns a Uint8Array.
func Bytes(data []byte) Value { return Value{Kind: KindBytes, Bytes: data} }

// Number returns a number.
func Number(number float64) Value { return Value{Kind: KindNumber, Number: number} }

// List returns an array.
func List(elements ...Value) Value { return Value{Kind: KindList, List: elements} }

// Bool returns a boolean.
func Bool(flag bool) Value {
	if flag {
		return Value{Kind: KindBool, Number: 1}
	}
	return Value{Kind: KindBool}
}

// String returns the text or the bytes of a value, and "" for any other kind.
func (v Value) String() string { return string(v.Bytes) }

// At returns an element of a list, or undefined if it has none there.
func (v Value) At(index int) Value {
	if index >= len(v.List) {
		return Value{}
	}
	return v.List[index]
}

const (
	maxDepth = 8
	// valueSize is about what a Value takes beside its bytes.
	valueSize = 64
)

var (
	errTooLarge    = errors.New("the value is too large or too deep to pass to the host")
	errUnsupported = errors.New("the host takes only strings, numbers, booleans, typed arrays and arrays of those")
)

// A handle is the address of a value that the host holds in the guest. Its holder frees it.
type handle = uint64

// A reader copies values out of the guest, up to a number of bytes. An array can hold one long
// string a million times.
type reader struct {
	vm   *VM
	left int
}

func (r *reader) spend(size int) error {
	r.left -= size
	if r.left < 0 {
		return errTooLarge
	}
	return nil
}

func (r *reader) read(ctx context.Context, value handle, depth int) (Value, error) {
	vm := r.vm
	if depth > maxDepth || r.spend(valueSize) != nil {
		return Value{}, errTooLarge
	}
	switch {
	case vm.is(ctx, isString, value):
		text := Text(vm.textOf(ctx, value))
		return text, r.spend(len(text.Bytes))
	case vm.is(ctx, isNumber, value):
		return Number(math.Float64frombits(vm.call(ctx, getNumber, value))), nil
	case vm.is(ctx, isArray, value):
		return r.readList(ctx, value, depth)
	case vm.is(ctx, isObject, value):
		return r.readBytes(ctx, value)
	case vm.is(ctx, isBool, value):
		return Bool(vm.is(ctx, getBool, value)), nil
	case vm.is(ctx, isException, value): // A getter threw.
		vm.clearException(ctx)
		return Value{}, errUnsupported
	default:
		return Value{}, nil
	}
}

func (r *reader) readList(ctx context.Context, array handle, depth int) (Value, error) {
	vm := r.vm
	lengthValue := vm.pointer(ctx, getProperty, array, vm.state.lengthName)
	length := math.Float64frombits(vm.call(ctx, getNumber, lengthValue))
	vm.call(ctx, freeValue, lengthValue)
	list := List()
	for index := uint64(0); float64(index) < length; index++ {
		element := vm.pointer(ctx, getElement, array, index)
		copied, err := r.read(ctx, element, depth+1)
		vm.call(ctx, freeValue, element)
		if err != nil {
			return Value{}, err
		}
		list.List = append(list.List, copied)
	}
	return list, nil
}

func (r *reader) readBytes(ctx context.Context, array handle) (Value, error) {
	vm := r.vm
	out := vm.state.scratch
	buffer := vm.pointer(ctx, getTypedArray, array, out, out+4, out+8)
	isTyped := !vm.is(ctx, isException, buffer)
	offset, size := vm.readWord(out), vm.readWord(out+4)
	var data uint64
	if isTyped && size > 0 {
		data = vm.pointer(ctx, getArrayBuffer, buffer, out)
	}
	vm.call(ctx, freeValue, buffer) // The array keeps its buffer alive.
	if !isTyped {
		vm.clearException(ctx)
		return Value{}, errUnsupported
	}
	return Bytes(bytes.Clone(view(vm.module, data+offset, size))), r.spend(int(size))
}

// textOf returns a value as a string. A lone surrogate becomes U+FFFD.
func (vm *VM) textOf(ctx context.Context, value handle) []byte {
	address := vm.pointer(ctx, getString, value, vm.state.scratch)
	text := bytes.Clone(view(vm.module, address, vm.readWord(vm.state.scratch)))
	vm.call(ctx, freeString, address)
	replaceSurrogates(text)
	return text
}

// replaceSurrogates changes text in place. The engine gives a surrogate three bytes, as U+FFFD has.
func replaceSurrogates(text []byte) {
	const lead, lowestSecond = 0xed, 0xa0
	for at := bytes.IndexByte(text, lead); at >= 0 && at+2 < len(text); at = bytes.IndexByte(text, lead) {
		if text[at+1] >= lowestSecond {
			copy(text[at:], "\uFFFD")
		}
		text = text[at+1:]
	}
}

func (vm *VM) readWord(address uint64) uint64 {
	return uint64(binary.LittleEndian.Uint32(view(vm.module, address, 4)))
}

// write copies a value into the guest.
func (vm *VM) write(ctx context.Context, value Value) handle {
	switch value.Kind {
	case KindBool:
		if value.Number != 0 {
			return vm.pointer(ctx, getTrue)
		}
		return vm.pointer(ctx, getFalse)
	case KindNumber:
		return vm.pointer(ctx, newNumber, math.Float64bits(value.Number))
	case KindText:
		return vm.newFromBytes(ctx, newString, value.Bytes)
	case KindBytes:
		return vm.newFromBytes(ctx, newBytes, value.Bytes)
	case KindList:
		array := vm.pointer(ctx, newArray)
		for index, element := range value.List {
			written := vm.write(ctx, element)
			vm.call(ctx, setElement, array, uint64(index), written)
			vm.call(ctx, freeValue, written)
		}
		return array
	default:
		return vm.pointer(ctx, getUndefined)
	}
}

// newFromBytes calls an export that makes a value from an address and a length.
func (vm *VM) newFromBytes(ctx context.Context, which export, data []byte) handle {
	address := vm.copyIn(ctx, data)
	value := vm.pointer(ctx, which, address, uint64(len(data)), 0)
	vm.call(ctx, free, address)
	return value
}

func (vm *VM) property(ctx context.Context, object handle, name string) handle {
	address := vm.copyIn(ctx, []byte(name))
	value := vm.pointer(ctx, getProperty, object, address)
	vm.call(ctx, free, address)
	return value
}

// setProperty frees the value's handle.
func (vm *VM) setProperty(ctx context.Context, object handle, name string, value handle) {
	address := vm.copyIn(ctx, []byte(name))
	vm.call(ctx, setProperty, object, address, value)
	vm.call(ctx, free, address)
	vm.call(ctx, freeValue, value)
}
