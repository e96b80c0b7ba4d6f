package runtime

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/meshlite/meshlite/runtime/internal/journal"
	"github.com/meshlite/meshlite/tool"
)

const (
	defaultJournalLimit = 100
	followInterval      = 100 * time.Millisecond
)

// A journalReader reads some journals as one, and remembers how far it has got in each.
type journalReader struct {
	journals []*journal.Journal
	after    []uint64 // the last sequence number seen in each
	matches  func(*journal.Entry) bool
	limit    int // negative for none
}

func newJournalReader(journals []*journal.Journal, after uint64, matches func(*journal.Entry) bool, limit int) *journalReader {
	return &journalReader{journals: journals, after: slices.Repeat([]uint64{after}, len(journals)), matches: matches, limit: limit}
}

func errNoJournal() error {
	return tool.Errorf(tool.Unavailable, tool.NotRun, "this node keeps no journal (journal.disabled)")
}

// readJournal returns the latest matches that the reader has not seen, the oldest first.
func readJournal[T any](ctx context.Context, r *journalReader, convert func(journal.Entry) T) ([]T, error) {
	var entries []journal.Entry
	for i, j := range r.journals {
		start := len(entries)
		for entry, err := range j.Newest(ctx, r.after[i]) {
			if err != nil {
				return nil, err
			}
			r.after[i] = max(r.after[i], entry.Sequence)
			if r.matches(&entry) {
				entries = append(entries, entry)
			}
			if len(entries)-start == r.limit {
				break
			}
		}
		slices.Reverse(entries[start:])
	}
	if len(r.journals) > 1 {
		slices.SortStableFunc(entries, func(a, b journal.Entry) int { return a.Time.Compare(b.Time) })
	}
	if r.limit > 0 {
		entries = entries[max(len(entries)-r.limit, 0):]
	}
	var records []T
	for _, entry := range entries {
		records = append(records, convert(entry))
	}
	return records, nil
}

// followJournal yields what a new reader reads, and then each new match, until either context ends.
func followJournal[T any](ctx, node context.Context, open func() (*journalReader, error), convert func(journal.Entry) T) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var none T
		reader, err := open()
		if err != nil {
			yield(none, err)
			return
		}
		for {
			records, err := readJournal(ctx, reader, convert)
			if err != nil {
				yield(none, err)
				return
			}
			for _, record := range records {
				if !yield(record, nil) {
					return
				}
			}
			reader.limit = -1 // From here on, every new entry is wanted.
			select {
			case <-time.After(followInterval):
			case <-ctx.Done():
				return
			case <-node.Done():
				return
			}
		}
	}
}
