package frame

import "encoding/binary"

// A Tag names a field of a frame.
type Tag uint8

// The tags. Their numbers are part of the protocol.
const (
	// Of a request. Events also have a method, and replies also have flags.
	TagMethod Tag = iota + 1
	tagName
	tagRef
	tagMeta
	tagRest
	tagInputResponses
	tagRequestState
	tagFlags
	tagTimeout
	tagIdempotencyKey
	tagOwner
	tagClient
	tagCapabilities
	tagInfo
	tagLogLevel
	tagHeaders
	tagSelectTags
	tagSelectVersion
	tagTraceParent
	tagTraceState
	tagBaggage
	tagNode
	tagSource
	tagHops
	tagDepth
	tagRootsVersion

	// Of other frames.
	TagStatus
	tagResultType
	TagEvent
	TagNumber
	TagEpoch
	TagMessageLimit
	TagCallLimit
	TagBulkStreams
	TagReplyPositions
	TagRequestPositions

	// Of a request again: whom the call is made for.
	tagPrincipal
	tagPrincipalGroups
	tagPrincipalTenant

	tagCount
)

const errMalformed = Violation("a frame with malformed fields")

// Fields is a frame's fields in their encoded form: each is a tag, a length and a value.
// Its methods append a field as append does, and leave out a value that is empty or zero.
type Fields []byte

func withValue[T string | []byte](f Fields, tag Tag, value T) Fields {
	if len(value) == 0 {
		return f
	}
	return appendItem(append(f, byte(tag)), value)
}

// WithBytes appends a field that holds bytes.
func (f Fields) WithBytes(tag Tag, value []byte) Fields { return withValue(f, tag, value) }

// WithText appends a field that holds text.
func (f Fields) WithText(tag Tag, value string) Fields { return withValue(f, tag, value) }

// WithNumber appends a field that holds a number.
func (f Fields) WithNumber(tag Tag, value uint64) Fields {
	if value == 0 {
		return f
	}
	var buf [binary.MaxVarintLen64]byte
	return f.WithBytes(tag, binary.AppendUvarint(buf[:0], value))
}

// NumberField returns fields that consist of one number.
func NumberField(tag Tag, value uint64) Fields { return Fields(nil).WithNumber(tag, value) }

// TextField returns fields that consist of one text.
func TextField(tag Tag, value string) Fields { return Fields(nil).WithText(tag, value) }

// Bytes returns the value of one field, or nil if it is missing or follows a malformed one.
func (f Fields) Bytes(tag Tag) []byte {
	var values Values
	_ = values.Parse(f)
	return values[tag]
}

// Number returns the number in one field, or zero.
func (f Fields) Number(tag Tag) uint64 {
	number, _ := binary.Uvarint(f.Bytes(tag))
	return number
}

// Values is the values of a frame's fields, by tag. They share the frame's memory.
type Values [tagCount][]byte

// Parse fills in the values. It skips the tags that it does not know.
func (v *Values) Parse(fields Fields) error {
	for len(fields) > 0 {
		value, rest, ok := cutItem(fields[1:])
		if !ok {
			return errMalformed
		}
		if tag := Tag(fields[0]); tag < tagCount && len(value) > 0 {
			v[tag] = value
		}
		fields = rest
	}
	return nil
}

// Number returns zero for a field that is missing or is not a number.
func (v *Values) Number(tag Tag) uint64 {
	number, _ := binary.Uvarint(v[tag])
	return number
}

// appendItem appends an item, which is a length and a value.
func appendItem[T string | []byte](dst []byte, value T) []byte {
	dst = binary.AppendUvarint(dst, uint64(len(value)))
	return append(dst, value...)
}

// cutItem splits data into the value of its first item and the rest.
func cutItem(data []byte) (value, rest []byte, ok bool) {
	length, n := binary.Uvarint(data)
	if n <= 0 || length > uint64(len(data)-n) {
		return nil, nil, false
	}
	end := n + int(length)
	return data[n:end:end], data[end:], true
}

// parseItems reads a series of items. Their number is bounded, because each takes more
// memory as a string than on the wire.
func parseItems(data []byte) ([]string, error) {
	const maxItems = 1024
	var items []string
	for len(data) > 0 {
		value, rest, ok := cutItem(data)
		if !ok {
			return nil, errMalformed
		}
		if len(items) == maxItems {
			return nil, Violation("too many tags or headers")
		}
		items = append(items, string(value))
		data = rest
	}
	return items, nil
}

// AppendNumber appends to a series of numbers, such as the body of an ack or a greeting.
func AppendNumber(series []byte, number uint64) []byte { return binary.AppendUvarint(series, number) }

// EachNumber calls visit for each of a series of numbers.
func EachNumber(series []byte, visit func(uint64)) error {
	for len(series) > 0 {
		number, n := binary.Uvarint(series)
		if n <= 0 {
			return errMalformed
		}
		visit(number)
		series = series[n:]
	}
	return nil
}

// A Position says how much of a call's frames their receiver had when a link ended.
type Position struct {
	Call      uint64
	LastEvent uint64 // the latest event that came whole
	Event     uint64 // the event that came in part, or zero for the request or the reply
	Offset    uint64 // the bytes of that frame's body that came
}

// Append appends the position to a series of them.
func (p Position) Append(series []byte) []byte {
	for _, number := range [...]uint64{p.Call, p.LastEvent, p.Event, p.Offset} {
		series = AppendNumber(series, number)
	}
	return series
}

// ParsePositions returns the positions in a series by call, for the calls that are in known.
func ParsePositions[T any](series []byte, known map[uint64]*T) (map[uint64]Position, error) {
	positions := map[uint64]Position{}
	var numbers []uint64
	err := EachNumber(series, func(number uint64) {
		numbers = append(numbers, number)
		if len(numbers) < 4 {
			return
		}
		if call := numbers[0]; known[call] != nil {
			positions[call] = Position{Call: call, LastEvent: numbers[1], Event: numbers[2], Offset: numbers[3]}
		}
		numbers = numbers[:0]
	})
	return positions, err
}
