package linearmemory

import (
	"os"
	"slices"
)

// An Image is what the memories of one module start with. Where the system allows, they share its
// pages until they write to them, so an instance starts sooner and takes less memory.
type Image struct {
	offset, size int
	// One of these has the bytes, unless there are none.
	file  *os.File
	bytes []byte
}

// NewImage returns the image of bytes at an offset. Both are multiples of WASM's page size.
func NewImage(offset int, bytes []byte) *Image {
	image := &Image{offset: offset, size: len(bytes)}
	if len(bytes) > 0 {
		image.file = sharedFile(bytes)
	}
	if image.file == nil {
		image.bytes = bytes
	}
	return image
}

// CopyImage returns the image of a whole memory, as it is now.
func CopyImage(memory []byte) *Image {
	image := NewImage(0, memory)
	image.bytes = slices.Clone(image.bytes)
	return image
}

// LoadInto puts the image in the bytes of a [Memory], which must have room for it.
func (i *Image) LoadInto(memory []byte) error {
	to := memory[i.offset : i.offset+i.size]
	if i.file != nil {
		return mapPrivately(to, i.file)
	}
	copy(to, i.bytes)
	return nil
}

// Close frees the image. Memories that have started with it are not affected.
func (i *Image) Close() {
	if i.file != nil {
		i.file.Close()
	}
}
