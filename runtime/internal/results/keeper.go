// Package results cuts a tool's result that is over its source's maxResult (cut.go), and keeps the
// whole in the store for its caller to read in parts (keeper.go).
//
// A kept result has a head, and pieces that each hold some of its parts. A part is a JSON string,
// padded with spaces to the result's one size of part, so reading it takes one piece and no index.
// The head is written first, and is what counts against the bounds. Pieces are written only while
// it is there, and go in one batch with it, so a crash leaves none behind.
package results

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/meshlite/meshlite/internal/backoff"
	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

const (
	// URIPrefix starts the URI of each part. It has the form of an alias, which no source's own URI
	// may have, with "~" in the place of a source.
	URIPrefix = "meshlite://~/"
	// NextKey is the member of a part's _meta that has the URI of the next part.
	NextKey = "meshlite/next"

	headPrefix  = "result/head/"  // ID
	piecePrefix = "result/piece/" // ID/NUMBER

	// Lifetime is the longest that a result is kept.
	Lifetime      = time.Hour
	sweepInterval = 5 * time.Minute

	// maxResults bounds the results of all callers. One caller may have a quarter of them, and of the bytes.
	maxResults = 1024
	shares     = 4
	// maxSize bounds one result, so that all its pieces can be deleted in one of etcd's transactions.
	maxSize = 96 << 20

	maxPieceSize = 1 << 20
	maxPartSize  = 256 << 10
	// partRoom is left free for what surrounds a part's text in the result of a read.
	partRoom = 416
)

// IsURI reports whether a URI is that of a part.
func IsURI(uri string) bool { return strings.HasPrefix(uri, URIPrefix) }

// A head describes a kept result.
type head struct {
	// Owner is a digest of the caller's owner and tenant.
	Owner  string `json:"owner"`
	Tenant string `json:"tenant,omitempty"`
	// Address is that of the tool.
	Address   string    `json:"address"`
	Expires   time.Time `json:"expires"`
	MediaType string    `json:"type"`
	Parts     int       `json:"parts"`
	PartSize  int       `json:"partSize"`

	id string
}

func (h *head) size() int { return h.Parts * h.PartSize }

func (h *head) partsPerPiece() int { return maxPieceSize / h.PartSize }

func (h *head) pieceKey(number int) string { return fmt.Sprintf("%s%s/%d", piecePrefix, h.id, number) }

// party names who answers for the result when there is no room: its tenant, however many callers that has.
func (h *head) party() string {
	if h.Tenant != "" {
		return "tenant " + h.Tenant
	}
	return h.Owner
}

func ownerOf(caller *tool.Caller) string {
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(caller.Tenant+"\x00"+caller.Owner())))
}

// A Keeper has the whole results in one store. It is safe for concurrent use, on any number of replicas.
type Keeper struct {
	store    store.Store
	size     int
	lifetime time.Duration
}

// NewKeeper returns a keeper within the limits' KeptResults and Retention.
func NewKeeper(s store.Store, limits tool.Limits) *Keeper {
	return &Keeper{store: s, size: int(limits.KeptResults), lifetime: min(Lifetime, limits.Retention)}
}

// Keep stores a result of the tool at address for its caller, in parts that a read gives within limit.
// The result must be a valid object.
func (k *Keeper) Keep(ctx context.Context, caller *tool.Caller, address string, result []byte, limit tool.Size) (Link, error) {
	text, mediaType := wholeText(result)
	h := &head{
		Owner:     ownerOf(caller),
		Tenant:    caller.Tenant,
		Address:   address,
		Expires:   time.Now().Add(k.lifetime),
		MediaType: mediaType,
		PartSize:  min(int(limit)-partRoom, maxPartSize),
		id:        rand.Text(),
	}
	share := min(k.size/shares, maxSize)
	parts := make([]byte, 0, min(len(text)+len(text)/8, share)+h.PartSize)
	for text != "" {
		part := fittingStart(text, h.PartSize)
		text = text[len(part):]
		h.Parts++
		if h.size() > share {
			return Link{}, fmt.Errorf("it is over one caller's share of limits.keptResults, which is %s", tool.Size(share))
		}
		parts = rawjson.AppendString(parts, part)
		parts = append(parts, bytes.Repeat([]byte(" "), h.size()-len(parts))...)
	}

	encoded, _ := json.Marshal(h) // Strings and numbers always encode.
	version, err := k.store.Apply(ctx, store.Batch{Put: []store.Put{{Key: headPrefix + h.id, Value: encoded}}})
	if err == nil {
		err = k.makeRoom(ctx)
	}
	if err != nil {
		return Link{}, err
	}
	stillKept := []store.Condition{{Key: headPrefix + h.id, Version: version}}
	number := 0
	for piece := range slices.Chunk(parts, h.partsPerPiece()*h.PartSize) {
		_, err := k.store.Apply(ctx, store.Batch{If: stillKept, Put: []store.Put{{Key: h.pieceKey(number), Value: piece}}})
		if tool.CodeOf(err) == tool.Conflict {
			return Link{}, errors.New("there is no room for it (limits.keptResults)")
		}
		if err != nil {
			return Link{}, err
		}
		number++
	}
	return Link{Base: URIPrefix + h.id + "/", Parts: h.Parts}, nil
}

// Read returns the result of resources/read for a part. It reports false, with no error, unless the
// part is there, is the caller's, and mayUse still allows the address of its tool.
func (k *Keeper) Read(ctx context.Context, caller *tool.Caller, uri string, mayUse func(address string) bool) (result []byte, found bool, err error) {
	id, numeral, _ := strings.Cut(strings.TrimPrefix(uri, URIPrefix), "/")
	part, err := strconv.Atoi(numeral)
	if err != nil || part < 1 || len(id) > 64 || len(numeral) > 16 {
		return nil, false, nil
	}
	entry, err := k.store.Get(ctx, headPrefix+id)
	h := decodeHead(entry)
	if err != nil || h.Owner != ownerOf(caller) || part > h.Parts || time.Now().After(h.Expires) || !mayUse(h.Address) {
		return nil, false, err
	}
	piece, err := k.store.Get(ctx, h.pieceKey((part-1)/h.partsPerPiece()))
	start := (part - 1) % h.partsPerPiece() * h.PartSize
	if err != nil || len(piece.Value) < start+h.PartSize {
		return nil, false, err
	}

	var contents, read rawjson.Object
	contents.AddString("uri", uri)
	contents.AddString("mimeType", h.MediaType)
	contents.Add("text", bytes.TrimSpace(piece.Value[start:start+h.PartSize]))
	read.Add("contents", list([][]byte{contents.Bytes()}))
	if part < h.Parts {
		read.Add("_meta", rawjson.Set(nil, NextKey, rawjson.Quote(fmt.Sprintf("%s%s/%d", URIPrefix, id, part+1))))
	}
	return read.Bytes(), true, nil
}

// decodeHead returns one that has no parts and has expired if the entry is absent or damaged.
func decodeHead(entry store.Entry) *head {
	h := &head{}
	if json.Unmarshal(entry.Value, h) != nil || h.PartSize <= 0 || h.PartSize > maxPartSize || h.size() > maxSize {
		h = &head{PartSize: maxPartSize}
	}
	h.id = strings.TrimPrefix(entry.Key, headPrefix)
	return h
}

// heads returns those of all the kept results, the oldest first.
func (k *Keeper) heads(ctx context.Context) ([]*head, error) {
	entries, err := k.store.Scan(ctx, headPrefix, "", 0)
	slices.SortFunc(entries, func(a, b store.Entry) int { return cmp.Compare(a.Version, b.Version) })
	var heads []*head
	for _, entry := range entries {
		heads = append(heads, decodeHead(entry))
	}
	return heads, err
}

// makeRoom deletes the results that have expired, and then others until all are within the bounds.
func (k *Keeper) makeRoom(ctx context.Context) error {
	heads, err := k.heads(ctx)
	for err == nil {
		i := k.nextToDelete(heads)
		if i < 0 {
			return nil
		}
		err = k.delete(ctx, heads[i])
		heads = slices.Delete(heads, i, i+1)
	}
	return err
}

// A usage is some results, of which oldest is the index of the first.
type usage struct{ results, size, oldest int }

func (u usage) with(h *head, index int) usage {
	if u.results == 0 {
		u.oldest = index
	}
	u.results++
	u.size += h.size()
	return u
}

// nextToDelete returns the index of a result that must go, or -1. A caller over its share loses its
// oldest. When all together are over a bound, so does the party that has the most, so that nobody
// loses a result to one who has more.
func (k *Keeper) nextToDelete(heads []*head) int {
	var total usage
	byOwner := map[string]usage{}
	byParty := map[string]usage{}
	now := time.Now()
	for i, h := range heads {
		own := byOwner[h.Owner].with(h, i)
		switch {
		case now.After(h.Expires):
			return i
		case own.results > maxResults/shares || own.size > k.size/shares:
			return own.oldest
		}
		byOwner[h.Owner] = own
		byParty[h.party()] = byParty[h.party()].with(h, i)
		total = total.with(h, i)
	}
	measure := func(u usage) int { return u.size }
	if total.results > maxResults {
		measure = func(u usage) int { return u.results }
	} else if total.size <= k.size {
		return -1
	}
	var most usage
	for _, u := range byParty {
		if cmp.Or(measure(u)-measure(most), most.oldest-u.oldest) > 0 {
			most = u
		}
	}
	return most.oldest
}

func (k *Keeper) delete(ctx context.Context, h *head) error {
	keys := []string{headPrefix + h.id}
	for number := 0; number*h.partsPerPiece() < h.Parts; number++ {
		keys = append(keys, h.pieceKey(number))
	}
	_, err := k.store.Apply(ctx, store.Batch{Delete: keys})
	return err
}

// Sweep deletes results as they expire, until ctx ends.
func (k *Keeper) Sweep(ctx context.Context) {
	for backoff.Sleep(ctx, min(sweepInterval, max(k.lifetime, time.Second))) {
		_ = k.makeRoom(ctx) // The next sweep tries again, and the node reports a store that fails.
	}
}

// EraseTenant deletes the results of all of a tenant's callers.
func (k *Keeper) EraseTenant(ctx context.Context, tenant string) error {
	heads, err := k.heads(ctx)
	for _, h := range heads {
		if err == nil && h.Tenant == tenant {
			err = k.delete(ctx, h)
		}
	}
	return err
}
