package store

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/meshlite/meshlite/internal/keyspace"
	"github.com/meshlite/meshlite/store/internal/format"
	"github.com/meshlite/meshlite/store/internal/keyring"
	"github.com/meshlite/meshlite/tool"
)

// An encryptedShared encrypts the values of a shared store, those of claims included.
type encryptedShared struct {
	Shared // the back end, which sees only the stored form
	name   string
	lock   *keyring.Lock
	ring   atomic.Pointer[keyring.Ring]
}

// hiddenSharedKeys describe the store's encryption, and are not a part of its content.
var hiddenSharedKeys = []string{keyspace.SharedKeyring, sharedFormatKey}

func isHiddenShared(entry Entry) bool { return slices.Contains(hiddenSharedKeys, entry.Key) }

// openShared connects to the shared store, if there is one, and brings it in line with the lock.
func (c Config) openShared(ctx context.Context, lock *keyring.Lock, log *slog.Logger) (Shared, error) {
	backEnd, err := c.connect(ctx)
	if err != nil || backEnd == nil {
		return nil, err
	}
	s := &encryptedShared{Shared: backEnd, name: "the store in " + c.backEndName(), lock: lock}
	if len(c.Etcd) == 0 {
		s.name = c.backEndName()
	}
	if lock.HasKey() {
		err = s.prepare(ctx, log)
	} else {
		_, err = s.readRing(ctx) // It fails if there is a ring.
	}
	switch {
	case err != nil:
		backEnd.Close()
		return nil, err
	case lock.HasKey():
		return s, nil
	default:
		return backEnd, nil
	}
}

// withoutDecryption returns the back end beneath shared, which may be nil.
func withoutDecryption(shared Shared) Shared {
	if s, ok := shared.(*encryptedShared); ok {
		return s.Shared
	}
	return shared
}

func (s *encryptedShared) Get(ctx context.Context, key string) (Entry, error) {
	entry, err := s.Shared.Get(ctx, key)
	if err != nil || isHiddenShared(entry) {
		return Entry{Key: key}, err
	}
	return s.decrypt(ctx, entry)
}

func (s *encryptedShared) Scan(ctx context.Context, prefix, after string, limit int) ([]Entry, error) {
	toRead := limit
	if limit > 0 && hasKeyWithPrefix(hiddenSharedKeys, prefix) {
		toRead += len(hiddenSharedKeys)
	}
	entries, err := s.Shared.Scan(ctx, prefix, after, toRead)
	if err != nil {
		return nil, err
	}
	entries = slices.DeleteFunc(entries, isHiddenShared)
	if limit > 0 {
		entries = entries[:min(limit, len(entries))]
	}
	for i, entry := range entries {
		entries[i], err = s.decrypt(ctx, entry)
		if err != nil {
			return nil, err
		}
	}
	return entries, nil
}

func (s *encryptedShared) Snapshot(ctx context.Context) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for entry, err := range s.Shared.Snapshot(ctx) {
			if err == nil && isHiddenShared(entry) {
				continue
			}
			if err == nil {
				entry, err = s.decrypt(ctx, entry)
			}
			if !yield(entry, err) || err != nil {
				return
			}
		}
	}
}

func (s *encryptedShared) Apply(ctx context.Context, batch Batch) (uint64, error) {
	batch, err := encryptBatch(batch, s.ring.Load().Encrypt)
	if err != nil {
		return 0, err
	}
	return s.Shared.Apply(ctx, batch)
}

func (s *encryptedShared) Claim(ctx context.Context, key string, value []byte) (*Claim, error) {
	return s.Shared.Claim(ctx, key, s.ring.Load().Encrypt(key, value))
}

// decrypt reads the keyring again before it gives up, since another node may have added a data key.
func (s *encryptedShared) decrypt(ctx context.Context, entry Entry) (Entry, error) {
	value, err := s.ring.Load().Decrypt(entry.Key, entry.Value)
	if err != nil {
		latest, readErr := s.readRing(ctx)
		if readErr != nil {
			return Entry{Key: entry.Key}, readErr
		}
		if latest.version != 0 {
			s.ring.Store(&latest.Ring)
			value, err = latest.Decrypt(entry.Key, entry.Value)
		}
	}
	if err != nil {
		return Entry{Key: entry.Key}, s.refusal(err)
	}
	entry.Value = value
	return entry, nil
}

// refusal puts the store's name in front of a reason such as [ErrKey].
func (s *encryptedShared) refusal(reason error) error {
	return tool.Errorf(tool.Unavailable, tool.NotRun, "%s %w", s.name, reason)
}

// A sharedRing is a shared store's keyring as it was read.
type sharedRing struct {
	keyring.Ring
	version    uint64 // 0 if the store has none
	byPrevious bool
}

func (s *encryptedShared) readRing(ctx context.Context) (sharedRing, error) {
	entry, err := s.Shared.Get(ctx, keyspace.SharedKeyring)
	if err != nil || entry.Version == 0 {
		return sharedRing{}, err
	}
	ring, byPrevious, err := s.lock.Open(entry.Value)
	if err != nil {
		return sharedRing{}, s.refusal(err)
	}
	return sharedRing{Ring: ring, version: entry.Version, byPrevious: byPrevious}, nil
}

// prepare converts the store as far as it can, and sets s.ring. Each step is one that the keyring
// records, and is conditional on it. So several nodes can do this at once, and after a crash the
// next node goes on from there.
func (s *encryptedShared) prepare(ctx context.Context, log *slog.Logger) error {
	ring, err := s.readRing(ctx)
	if err != nil {
		return err
	}
	for {
		done, stepErr := s.takeStep(ctx, ring, log)
		if done {
			s.ring.Store(&ring.Ring)
			return nil
		}
		before := ring.version
		ring, err = s.readRing(ctx)
		// A step can fail because another node has taken it.
		overtaken := (err == nil && ring.version != before) || tool.CodeOf(stepErr) == tool.Conflict
		if stepErr != nil && !overtaken {
			return stepErr
		}
		if err != nil {
			return err
		}
	}
}

// takeStep takes the next step of a conversion, or reports that the store can be used with this ring.
func (s *encryptedShared) takeStep(ctx context.Context, ring sharedRing, log *slog.Logger) (done bool, err error) {
	if ring.version != 0 && !ring.byPrevious && !ring.Exposed && !ring.Converting {
		return true, nil
	}
	mark, err := s.Shared.Get(ctx, keyspace.RestoreMark)
	if err != nil {
		return false, err
	}
	if mark.Version != 0 {
		return false, keyspace.ErrRestoring
	}
	// A replica with no key registers and then looks for a ring. This node writes the ring and then,
	// in its next step, looks for replicas. So if they start together, at least one sees the other.
	replicas, err := s.Shared.Scan(ctx, keyspace.ReplicaPrefix, "", 1)
	if err != nil {
		return false, err
	}
	inUse := len(replicas) > 0

	switch {
	case inUse && (ring.version == 0 || ring.HasPlain):
		return false, s.refusal(fmt.Errorf("%w: stop every replica before the first start with store.encryptionKey", ErrInUse))
	case ring.version == 0:
		if err := raiseFormat(ctx, s.Shared); err != nil {
			return false, err
		}
		ring.AddKey()
		ring.Converting = true
		ring.HasPlain = true
	case ring.byPrevious:
		// The replicas that run have the data keys in memory, and go on.
		ring.Exposed = true
	case inUse:
		// Writing the values again would change their versions, on which those replicas' work is conditional.
		log.Warn("the shared store keeps its old data key until a replica starts while no other runs: if the previous encryption key has leaked, stop them all once")
		return true, nil
	case ring.Exposed:
		ring.AddKey()
		ring.Converting = true
	default:
		if err := s.convertValues(ctx, ring); err != nil {
			return false, err
		}
		if err := dropHistory(ctx, s.Shared); err != nil && !s.isEmpty(ctx) {
			log.Warn("the shared store's history has the values from before they were encrypted with this key, until it is compacted", "reason", err)
		}
		ring.Converting = false
		ring.HasPlain = false
	}
	_, err = s.Shared.Apply(ctx, Batch{If: ring.fence(), Put: []Put{{Key: keyspace.SharedKeyring, Value: s.lock.Close(ring.Ring)}}})
	return false, err
}

// isEmpty reports whether the store is known to have no content, as when it is new.
func (s *encryptedShared) isEmpty(ctx context.Context) bool {
	entries, err := s.Shared.Scan(ctx, "", "", len(hiddenSharedKeys)+1)
	return err == nil && len(slices.DeleteFunc(entries, isHiddenShared)) == 0
}

// fence holds until the ring is changed, or a restore begins.
func (r sharedRing) fence() []Condition {
	return []Condition{{Key: keyspace.SharedKeyring, Version: r.version}, {Key: keyspace.RestoreMark}}
}

// convertValues encrypts with the ring's last data key all the values that are not yet.
func (s *encryptedShared) convertValues(ctx context.Context, ring sharedRing) error {
	outdated := func(yield func(Entry, error) bool) {
		for entry, err := range s.Shared.Snapshot(ctx) {
			if err == nil && (isHiddenShared(entry) || ring.IsCurrent(entry.Value)) {
				continue
			}
			if !yield(entry, err) {
				return
			}
		}
	}
	var conflict error
	err := forEachChunk(outdated, maxRestoreKeys, maxRestoreBytes, func(chunk []Entry) error {
		batch := Batch{If: ring.fence()}
		for _, entry := range chunk {
			value, err := ring.Decrypt(entry.Key, entry.Value)
			if err != nil {
				return s.refusal(err)
			}
			batch.If = append(batch.If, Condition{Key: entry.Key, Version: entry.Version})
			batch.Put = append(batch.Put, Put{Key: entry.Key, Value: ring.Encrypt(entry.Key, value)})
		}
		_, err := s.Shared.Apply(ctx, batch)
		if tool.CodeOf(err) == tool.Conflict {
			conflict = err // The next pass finds what is left of this chunk.
		} else if err != nil {
			return fmt.Errorf("encrypt %s, at the key %.80q: %w", s.name, chunk[0].Key, err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return conflict
}

// An etcdBackEnd is the back end of package etcd, which keeps its format outside its data and has a history.
type etcdBackEnd interface {
	SetFormat(ctx context.Context, version string) error
	DropHistory(ctx context.Context) error
}

// raiseFormat makes the releases that know no encryption refuse a back end.
func raiseFormat(ctx context.Context, backEnd Shared) error {
	if etcd, ok := backEnd.(etcdBackEnd); ok {
		return etcd.SetFormat(ctx, format.Encrypted())
	}
	_, err := backEnd.Apply(ctx, Batch{Put: []Put{{Key: sharedFormatKey, Value: []byte(format.Encrypted())}}})
	return err
}

// dropHistory makes a back end forget the earlier values of its keys.
func dropHistory(ctx context.Context, backEnd Shared) error {
	if etcd, ok := backEnd.(etcdBackEnd); ok {
		return etcd.DropHistory(ctx)
	}
	return nil
}
