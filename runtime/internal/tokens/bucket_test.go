package tokens

import (
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/storekit"
	"github.com/meshlite/meshlite/internal/testkit"
)

func TestABucketRefillsEvenlyAndIsSweptWhenFull(t *testing.T) {
	t.Parallel()
	file := storekit.File(t)
	ledger := NewLedger(file)
	now := time.Now()
	ledger.now = func() time.Time { return now }
	bucket := Bucket{Payer: "user:a", Rate: "r", Count: 6, Period: time.Hour}
	wantDraw := func(after time.Duration, wantDrawn int, wantWait time.Duration) {
		t.Helper()
		now = now.Add(after)
		drawn, wait, err := ledger.Draw(t.Context(), bucket, func(int) int { return 4 })
		if err != nil || drawn != wantDrawn || wait != wantWait {
			t.Fatalf("drew %d, to wait %s, with %v; want %d and %s", drawn, wait, err, wantDrawn, wantWait)
		}
	}
	wantDraw(0, 4, 0)
	wantDraw(0, 2, 10*time.Minute)
	wantDraw(time.Minute, 0, 9*time.Minute)
	wantDraw(20*time.Minute, 2, 9*time.Minute)
	testkit.Must(t, ledger.PutBack(t.Context(), bucket, 1))
	wantDraw(0, 1, 9*time.Minute)

	for _, wantRecords := range []int{1, 0} {
		now = now.Add(30 * time.Minute)
		testkit.Must(t, ledger.Sweep(t.Context()))
		if records := storekit.Content(t, file, prefix); len(records) != wantRecords {
			t.Errorf("the store has %q, want %d records", records, wantRecords)
		}
	}
}
