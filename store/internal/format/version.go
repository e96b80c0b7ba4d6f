// Package format verifies that stored data is in a form that this program can read. [Check]
// tests the format version that a store records, and [CheckPages] the pages of a bbolt file.
package format

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/meshlite/meshlite/internal/keyspace"
)

// Package store exports these errors, and documents them. Each text follows the name of a store.
var (
	ErrDamaged = errors.New("is damaged")
	ErrNewer   = errors.New("was written by a newer meshlite")
)

// Damagedf returns an [ErrDamaged] that says what is wrong.
func Damagedf(message string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(message, args...))
}

// Current returns the format version that a new store records.
func Current() string { return strconv.Itoa(keyspace.Format) }

// Encrypted returns the format version that an encrypted store records.
func Encrypted() string { return strconv.Itoa(keyspace.EncryptedFormat) }

// Check returns nil if this program can use a store that records the given format version.
// Otherwise the error is [ErrNewer] or [ErrDamaged].
func Check(recorded []byte) error {
	version, err := strconv.Atoi(string(recorded))
	if err != nil || version < 1 {
		return Damagedf("its format is %.20q, which is no version", recorded)
	}
	if version > keyspace.Format && version != keyspace.EncryptedFormat {
		return fmt.Errorf("%w: it has format %d and this one reads format %d, so upgrade meshlite", ErrNewer, version, keyspace.Format)
	}
	return nil
}
