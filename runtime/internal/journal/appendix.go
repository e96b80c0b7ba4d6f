package journal

import (
	"encoding/binary"

	"github.com/meshlite/meshlite/tool"
)

// appendixMark parts a stored chunk's entries from its appendix. It is too long to be a varint, so a
// release that knows no appendix takes it for damage, and reads the entries before it.
const appendixMark = "\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"

// A note is the fields of an entry that the first release lacks. A chunk's appendix has one for each
// entry whose note differs from that of the entry before: varints for the entry's index and its
// RPC code, and then the two texts, each after a varint for its length.
type note struct {
	onBehalfOf tool.Identity
	tenant     string
	rpcCode    int64
}

func (e *Entry) note() note { return note{e.OnBehalfOf, e.Tenant, e.RPCCode} }

func (n note) appendTo(appendix []byte, index int) []byte {
	appendix = binary.AppendVarint(appendix, int64(index))
	appendix = binary.AppendVarint(appendix, n.rpcCode)
	for _, text := range [...]string{string(n.onBehalfOf), n.tenant} {
		appendix = binary.AppendVarint(appendix, int64(len(text)))
		appendix = append(appendix, text...)
	}
	return appendix
}

// applyAppendix gives a chunk's entries their notes, up to any damage.
func applyAppendix(entries []Entry, appendix []byte) {
	r := reader{data: appendix}
	var current note
	nextIndex := r.number()
	for i := range entries {
		if !r.damaged && nextIndex == int64(i) {
			current.rpcCode = r.number()
			current.onBehalfOf = tool.Identity(r.text())
			current.tenant = r.text()
			if r.damaged {
				return
			}
			nextIndex = r.number()
		}
		entries[i].OnBehalfOf = current.onBehalfOf
		entries[i].Tenant = current.tenant
		entries[i].RPCCode = current.rpcCode
	}
}
