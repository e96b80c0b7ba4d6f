package journal

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/storekit"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

func TestKeepsTheNewestEntriesWithinItsBounds(t *testing.T) {
	t.Parallel()
	for _, bounds := range []struct{ entries, bytes int }{{160, 1 << 20}, {1 << 20, 8 << 10}} {
		file := storekit.File(t)
		random := rand.New(rand.NewPCG(3, 4))
		var added []Entry
		for range 4 { // each time, the node starts again
			j, err := Open(t.Context(), file, bounds.entries, bounds.bytes, slog.Default())
			if err != nil {
				t.Fatal(err)
			}
			for i := range 300 {
				e := Entry{
					Sequence:    uint64(len(added) + 1),
					Time:        time.UnixMicro(random.Int64N(1 << 50)),
					Duration:    time.Duration(i),
					Address:     fmt.Sprint("a/", random.IntN(3)),
					Error:       strings.Repeat("é", random.IntN(20)),
					ResultBytes: i,
				}
				if i%5 == 0 {
					e.InputTokens = random.IntN(maxTokens + 1)
					e.OutputTokens = maxTokens - i
				}
				if i%7 < 3 {
					e.OnBehalfOf = tool.Identity(fmt.Sprint("user:", random.IntN(2)))
					e.Tenant = strings.Repeat("t", random.IntN(2))
					e.RPCCode = -random.Int64N(2)
				}
				j.Add(&e)
				added = append(added, e)
				if i%70 == 0 || i == 299 {
					checkTail(t, j, added)
					if err := j.flush(t.Context()); err != nil {
						t.Fatal(err)
					}
				}
			}
			bytes := 0
			for entry := range store.All(t.Context(), file, prefix) {
				bytes += len(entry.Value)
			}
			if kept := checkTail(t, j, added); kept > bounds.entries || bytes > bounds.bytes || kept < 100 {
				t.Errorf("%d entries in %d bytes are kept, with the bounds %v", kept, bytes, bounds)
			}
		}
	}
}

// checkTail checks that the journal holds the end of added, and returns how much of it.
func checkTail(t *testing.T, j *Journal, added []Entry) int {
	t.Helper()
	var got []Entry
	for e, err := range j.Newest(t.Context(), 0) {
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, e)
	}
	slices.Reverse(got)
	if len(got) == 0 || !slices.Equal(got, added[len(added)-len(got):]) {
		t.Fatalf("the journal's %d entries are not the last ones added", len(got))
	}
	return len(got)
}

func TestAWriterThatFallsBehindDropsAndCounts(t *testing.T) {
	t.Parallel()
	j, err := Open(t.Context(), storekit.File(t), 1000, 1<<20, slog.Default())
	if err != nil {
		t.Fatal(err)
	}
	for range maxPending + 7 {
		j.Add(&Entry{})
	}
	if j.Dropped() != 7 {
		t.Errorf("%d entries were dropped, want 7", j.Dropped())
	}
}

func FuzzChunk(f *testing.F) {
	var seed chunk
	seed.add(&Entry{Address: "a/b", Status: "ok"})
	seed.add(&Entry{Address: "a/c", Status: "ok"})
	f.Add(seed.data)
	f.Fuzz(func(t *testing.T, data []byte) {
		entries := (&chunk{data: data}).entries()
		var again chunk
		for _, e := range entries {
			again.add(&e)
		}
		if !slices.Equal(again.entries(), entries) {
			t.Error("the entries changed when they were encoded again")
		}
	})
}

// An earlier release reads the same varints, and looks only at the bits of the texts.
func TestTokensChangeOnlyBitsThatEarlierReleasesIgnore(t *testing.T) {
	t.Parallel()
	e := Entry{Time: time.UnixMicro(1), Address: "fast/chat", Result: "hello"}
	var plain, counted chunk
	plain.add(&e)
	e.InputTokens = maxTokens + 1
	e.OutputTokens = maxTokens
	counted.add(&e)

	const start = 5 // Each of the numbers before the bits takes one byte.
	plainBits, plainSize := binary.Varint(plain.data[start:])
	bits, size := binary.Varint(counted.data[start:])
	sameTexts := bytes.Equal(plain.data[start+plainSize:], counted.data[start+size:])
	if !sameTexts || bits&(1<<11-1) != plainBits {
		t.Errorf("with tokens the entry is %x, and without them %x", counted.data, plain.data)
	}
	if got := counted.entries()[0]; got.InputTokens != maxTokens || got.OutputTokens != maxTokens {
		t.Errorf("the entry was read as %+v", got)
	}
}

// The first release stops at the first number that it cannot read, and keeps the entries before it.
func TestTheFirstReleaseReadsAChunkWithAnAppendix(t *testing.T) {
	t.Parallel()
	var plain, noted chunk
	plain.add(&Entry{Address: "a/b"})
	noted.add(&Entry{Address: "a/b", OnBehalfOf: "user:ann", RPCCode: -1})
	rest, same := bytes.CutPrefix(noted.value(), plain.value())
	if _, size := binary.Varint(rest); !same || size > 0 {
		t.Errorf("%x does not begin with %x and then what is no number", noted.value(), plain.value())
	}
	for _, name := range classNames {
		var first, count int
		if _, err := fmt.Sscanf(prefix+name+"/1/1", prefix+"%x/%x", &first, &count); err == nil {
			t.Errorf("the events of the class %s would be read as calls", name)
		}
	}
}
