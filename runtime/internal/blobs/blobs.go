// Package blobs keeps large values in a store, in pieces that any back end accepts. A value is
// named by its digest, is stored once however many hold it, and goes with its last holder.
//
// A value's head says whether its pieces are all there. Whoever takes hold of a value makes that
// conditional on the head's version. Whoever removes a value first changes the head, and then looks
// for holders again. So if the two meet, at least one sees the other.
package blobs

import (
	"context"
	"crypto/sha256"
	"fmt"
	"iter"
	"path"
	"slices"
	"strings"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

const (
	headPrefix   = "blob/head/"   // DIGEST
	piecePrefix  = "blob/piece/"  // DIGEST/NUMBER
	holderPrefix = "blob/holder/" // DIGEST/HOLDER
	heldPrefix   = "blob/held/"   // HOLDER/DIGEST

	// whole is the head of a value whose pieces are all there. Any other head is empty.
	whole = "whole"
	// pieceSize fits one request to etcd.
	pieceSize = 512 << 10
)

// Blobs are the large values in one store. They are safe for concurrent use.
type Blobs struct {
	store store.Store
	// turns keep this node's writers of one value from all writing it. The first digit of the digest
	// chooses one, which is full while it is taken.
	turns [16]chan struct{}
}

// New returns the large values in s.
func New(s store.Store) *Blobs {
	b := &Blobs{store: s}
	for i := range b.turns {
		b.turns[i] = make(chan struct{}, 1)
	}
	return b
}

// Digest returns the name of a value: its SHA-256, in hexadecimal.
func Digest(value []byte) string { return fmt.Sprintf("%x", sha256.Sum256(value)) }

// Hold adds to batch what makes holder keep a value. If the store lacks the value, Hold first calls
// read and writes it, under the conditions that batch has. A holder's name may have slashes.
func (b *Blobs) Hold(ctx context.Context, batch *store.Batch, holder, digest string, read func() ([]byte, error)) error {
	hold := []store.Put{{Key: holderPrefix + digest + "/" + holder}, {Key: heldPrefix + holder + "/" + digest}}
	head, err := b.store.Get(ctx, headPrefix+digest)
	if err == nil && string(head.Value) != whole {
		head, err = b.write(ctx, digest, store.Batch{If: batch.If, Put: hold}, read)
	}
	if err != nil {
		return err
	}
	batch.If = append(batch.If, store.Condition{Key: head.Key, Version: head.Version})
	for _, put := range hold {
		if !slices.ContainsFunc(batch.Put, func(other store.Put) bool { return other.Key == put.Key }) {
			batch.Put = append(batch.Put, put)
		}
	}
	return nil
}

// write stores a value, and returns its head. The hold comes first, so that the pieces are removed
// with their holder even if this is cut short.
func (b *Blobs) write(ctx context.Context, digest string, hold store.Batch, read func() ([]byte, error)) (store.Entry, error) {
	turn := b.turns[strings.IndexByte("0123456789abcdef", digest[0])]
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-ctx.Done():
		return store.Entry{}, tool.Interrupted(ctx, tool.NotRun)
	}
	head, err := b.store.Get(ctx, headPrefix+digest)
	if err != nil || string(head.Value) == whole {
		return head, err
	}
	value, err := read()
	if err != nil {
		return head, err
	}

	version, err := b.store.Apply(ctx, store.Batch{
		If:  slices.Concat(hold.If, []store.Condition{{Key: head.Key, Version: head.Version}}),
		Put: slices.Concat(hold.Put, []store.Put{{Key: head.Key}}),
	})
	if err != nil {
		return head, err
	}
	stillHeld := []store.Condition{{Key: hold.Put[0].Key, Version: version}}
	number := 0
	for piece := range slices.Chunk(value, pieceSize) {
		put := store.Put{Key: pieceKey(digest, number), Value: piece}
		if _, err := b.store.Apply(ctx, store.Batch{If: stillHeld, Put: []store.Put{put}}); err != nil {
			return head, err
		}
		number++
	}
	head.Version, err = b.store.Apply(ctx, store.Batch{If: stillHeld, Put: []store.Put{{Key: head.Key, Value: []byte(whole)}}})
	return head, err
}

func pieceKey(digest string, number int) string {
	return fmt.Sprintf("%s%s/%04x", piecePrefix, digest, number)
}

// Read returns a value that the caller holds. The error's code is [tool.Protocol] if it is damaged.
func (b *Blobs) Read(ctx context.Context, digest string) ([]byte, error) {
	var value []byte
	for number := 0; ; number++ {
		piece, err := b.store.Get(ctx, pieceKey(digest, number))
		if err != nil {
			return nil, err
		}
		value = append(value, piece.Value...)
		if len(piece.Value) < pieceSize {
			break
		}
	}
	if Digest(value) != digest {
		return nil, tool.Errorf(tool.Protocol, tool.Unknown, "the stored value %s is missing or damaged", digest)
	}
	return value, nil
}

// Holders yields the holders whose names start with parent and a slash, once for each value that they hold.
func (b *Blobs) Holders(ctx context.Context, parent string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for held, err := range store.All(ctx, b.store, heldPrefix+parent+"/") {
			name, _ := path.Split(strings.TrimPrefix(held.Key, heldPrefix))
			if !yield(strings.TrimSuffix(name, "/"), err) {
				return
			}
		}
	}
}

// Release gives up all that a holder has, and all that those have whose names start with its own
// and a slash. If it fails, it may be called again.
func (b *Blobs) Release(ctx context.Context, holder string) error {
	for held, err := range store.All(ctx, b.store, heldPrefix+holder+"/") {
		if err != nil {
			return err
		}
		name, digest := path.Split(strings.TrimPrefix(held.Key, heldPrefix))
		holderKey := holderPrefix + digest + "/" + strings.TrimSuffix(name, "/")
		if _, err := b.store.Apply(ctx, store.Batch{Delete: []string{holderKey}}); err != nil {
			return err
		}
		// A conflict means that another has taken hold of the value, or is removing it.
		if err := b.removeIfUnheld(ctx, digest); err != nil && tool.CodeOf(err) != tool.Conflict {
			return err
		}
		if _, err := b.store.Apply(ctx, store.Batch{Delete: []string{held.Key}}); err != nil {
			return err
		}
	}
	return nil
}

func (b *Blobs) removeIfUnheld(ctx context.Context, digest string) error {
	if held, err := b.isHeld(ctx, digest); held || err != nil {
		return err
	}
	headKey := headPrefix + digest
	version, err := b.store.Apply(ctx, store.Batch{Put: []store.Put{{Key: headKey}}})
	if err != nil {
		return err
	}
	if held, err := b.isHeld(ctx, digest); held || err != nil {
		return err // The pieces stay, and the next to take hold of them writes them again.
	}
	unchanged := []store.Condition{{Key: headKey, Version: version}}
	for {
		pieces, err := b.store.Scan(ctx, piecePrefix+digest+"/", "", 8)
		if err != nil {
			return err
		}
		if len(pieces) == 0 {
			_, err := b.store.Apply(ctx, store.Batch{If: unchanged, Delete: []string{headKey}})
			return err
		}
		batch := store.Batch{If: unchanged}
		for _, piece := range pieces {
			batch.Delete = append(batch.Delete, piece.Key)
		}
		if _, err := b.store.Apply(ctx, batch); err != nil {
			return err
		}
	}
}

func (b *Blobs) isHeld(ctx context.Context, digest string) (bool, error) {
	holders, err := b.store.Scan(ctx, holderPrefix+digest+"/", "", 1)
	return len(holders) > 0, err
}
