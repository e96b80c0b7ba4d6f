package plugins

import (
	"embed"
	"io/fs"
)

//go:embed sdk/*.go sdk/c/*.[ch] sdk/rust/Cargo.toml sdk/rust/src
var kits embed.FS

// Kits returns the source of the guest kits, for copying into a new project: that of Go
// at the top, and those of Rust and C under rust/ and c/.
func Kits() fs.FS {
	source, _ := fs.Sub(kits, "sdk") // it fails only on an invalid path
	return source
}
