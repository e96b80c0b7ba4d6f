// Package keyspace holds what both package store and the runtime must know about a node's
// keys: which of them replicas share, and those by which a restore and a replica exclude
// each other. docs/store.md lists every key.
package keyspace

import (
	"errors"
	"slices"
	"strings"
)

// Format is the version of the layout of keys and values that this program reads and writes.
// docs/store.md says which changes raise it.
const Format = 1

// EncryptedFormat is the version that an encrypted store records, so that a release which would
// take its values for plain ones refuses it.
const EncryptedFormat = 1000 + Format

// An encrypted store has the data keys of the keys that replicas share, and those of a node's own.
// Whoever has opened it with its key sees neither.
const (
	SharedKeyring = "meshlite-keyring"
	LocalKeyring  = "node/meshlite-keyring"
)

// A restore writes its mark and then looks for replicas, and a replica registers and then
// looks for the mark. So if they start together, at least one sees the other.
const (
	// ReplicaPrefix starts the key under which each running replica is registered.
	ReplicaPrefix = "replica/"
	// RestoreMark is the key that is present in a shared store while a restore is unfinished.
	RestoreMark = "restoring"
)

// ErrRestoring is the error of whoever finds [RestoreMark], and so only part of the data.
var ErrRestoring = errors.New("a restore into etcd has not finished: wait for it, or run it again with --force")

// localPrefixes start the keys that stay in a node's file when it has a shared store.
var localPrefixes = []string{"era/", "journal/", "node/"}

// IsShared reports whether a node that has a shared store keeps the key there, and not in
// its own file.
func IsShared(key string) bool {
	return !slices.ContainsFunc(localPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// NodeKey is where a node's own file keeps the seed of its Ed25519 key.
const NodeKey = "node/key"

// CataloguePrefix starts the key of each server's remembered catalogue.
const CataloguePrefix = "node/catalogue/"

// TenantOwnPrefix starts the keys of tenants' journals. A tenant's name and id follow.
const TenantOwnPrefix = "node/tenant/"

// ReachedKey is where a node remembers which other nodes it has had routes to.
const ReachedKey = "node/reached"

// expendablePrefixes start the keys that a node can do without: its history, what it makes or
// finds out again, and invites. Losing any other could run a call twice, or let a caller in.
var expendablePrefixes = []string{"era/", "invite/", "journal/", "result/piece/", "secret/request-state", "session/", CataloguePrefix, ReachedKey, TenantOwnPrefix}

// IsExpendable reports whether a node drops the key's record if that is damaged, and goes on.
func IsExpendable(key []byte) bool {
	for _, prefix := range expendablePrefixes {
		if len(key) >= len(prefix) && string(key[:len(prefix)]) == prefix {
			return true
		}
	}
	return false
}
