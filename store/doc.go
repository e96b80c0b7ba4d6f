// Package store is a durable, ordered key-value store with conditional batches. A meshlite
// node keeps its state in one, and a program can use one without a node.
//
// # Reading and writing
//
// [Open] returns a [File], which is a [Store] in one bbolt file. Every entry has a version.
// To change keys safely, read them, and apply a [Batch] with a [Condition] on each version
// that was read. If another writer came first, the batch changes nothing and its error has
// the code [github.com/meshlite/meshlite/tool.Conflict].
//
// # Sharing a store
//
// Nodes that use the same [Shared] store are replicas. A [Config] chooses that store, and
// its [Driver] connects to it. Package store/etcd has the driver for etcd.
//
// To write another back end, implement [Shared], wrap its constructor with [NewDriver],
// and test it with package store/storetest.
//
// # Encryption
//
// With [Config.EncryptionKey], [Config.OpenAll] returns stores that encrypt every value, and bind it
// to its key. Whoever stores a secret need do nothing more, except to keep it out of the key.
//
// # Upkeep
//
// [Backup], [Restore], [Check] and [Compact] work on a file that nobody has open, such as
// the one at [Path] in a stopped node's data folder. [File.Backup] copies a store that is in
// use, as does Node.Backup in package runtime.
package store
