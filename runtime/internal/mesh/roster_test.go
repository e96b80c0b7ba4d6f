package mesh

import (
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

func openStore(t *testing.T) *store.File {
	t.Helper()
	file, err := store.Open(filepath.Join(t.TempDir(), "store.db"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return file
}

func expectError(t *testing.T, err error, code tool.Code, words string) {
	t.Helper()
	if tool.CodeOf(err) != code || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want %s with %q", err, code, words)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The recorded invite is of version 1, and must stay readable.
const recordedInvite = "meshlite1_7MG1hyfz8SsxlIgansud4LKM57IHIw2Okw_hvOdeJWwBAgMAAAAAAAAAAAAAAAAAA2JvYhBib2IuZXhhbXBsZTo3NzAxAN8sPgM"

func TestInviteText(t *testing.T) {
	want := invite{bob.identity, secret{1, 2, 3}, contact{Address: "bob.example:7701"}}
	if got := want.encode(); got != recordedInvite {
		t.Errorf("we write %s", got)
	}
	for _, text := range []string{recordedInvite, " '" + recordedInvite + "'\r\n", recordedInvite[:40] + "\n  " + recordedInvite[40:]} {
		if got, err := parseInvite(text); err != nil || got != want {
			t.Errorf("%q gave %+v, %v", text, got, err)
		}
	}
	expectError(t, CheckInvite("bob.example:7701"), tool.Invalid, "not an invite")
	for end := len(invitePrefix); end < len(recordedInvite); end++ {
		expectError(t, CheckInvite(recordedInvite[:end]), tool.Invalid, "cut short")
	}
	expectError(t, CheckInvite(recordedInvite[:20]+"x"+recordedInvite[21:]), tool.Invalid, "damaged")
}

func FuzzInvite(f *testing.F) {
	f.Add(recordedInvite)
	f.Add(invite{host: bob.identity, contact: contact{Via: "hub"}}.encode())
	f.Fuzz(func(t *testing.T, text string) {
		if i, err := parseInvite(text); err == nil {
			if again, err := parseInvite(i.encode()); err != nil || again != i {
				t.Fatalf("%+v came back as %+v, %v", i, again, err)
			}
		}
	})
}

func FuzzSpliceLabel(f *testing.F) {
	f.Add([]byte("\x01\x03bob\x03hub\x01"))
	f.Fuzz(func(t *testing.T, label []byte) {
		if s, err := parseSplice(label); err == nil {
			if again, err := parseSplice(s.label()); err != nil || again != s {
				t.Fatalf("%+v came back as %+v, %v", s, again, err)
			}
		}
	})
}

func TestRecordedSpliceLabel(t *testing.T) {
	if got := (splice{to: "bob", via: "hub", hops: 1}).label(); string(got) != "\x01\x03bob\x03hub\x01" {
		t.Errorf("we write %q", got)
	}
}

func TestAnInviteHasItsUsesAndNoMore(t *testing.T) {
	file, now := openStore(t), time.Now()
	r := roster{file, file}
	must(t, r.issue(t.Context(), secret{1}, ticket{Issued: now, Expires: now.Add(time.Hour), Uses: 3}))
	var racing sync.WaitGroup
	var admitted atomic.Int32
	for i := range 12 {
		racing.Go(func() {
			if err := r.redeem(t.Context(), secret{1}, newPersona(fmt.Sprint("n", i)).identity, nil, now); err == nil {
				admitted.Add(1)
			} else {
				expectError(t, err, tool.Denied, "already been used")
			}
		})
	}
	racing.Wait()
	if members, _ := r.members(t.Context()); admitted.Load() != 3 || len(members) != 3 {
		t.Errorf("admitted %d and enrolled %d, want 3", admitted.Load(), len(members))
	}
}

func TestRosterRefusals(t *testing.T) {
	file, now, ctx := openStore(t), time.Now(), t.Context()
	r := roster{file, file}
	must(t, r.issue(ctx, secret{1}, ticket{Issued: now, Expires: now.Add(time.Hour), Uses: 2}))
	expectError(t, r.redeem(ctx, secret{2}, bob.identity, nil, now), tool.Denied, "not known")
	expectError(t, r.redeem(ctx, secret{1}, bob.identity, nil, now.Add(2*time.Hour)), tool.Denied, "expired")
	must(t, r.redeem(ctx, secret{1}, bob.identity, nil, now))
	expectError(t, r.redeem(ctx, secret{1}, mallory.posing("bob").identity, nil, now), tool.Conflict, `"bob" is taken`)

	// The invite has a use left, and still a removal holds against it.
	must(t, r.remove(ctx, bob.identity, now.Add(time.Second)))
	expectError(t, r.redeem(ctx, secret{1}, bob.identity, nil, now), tool.Denied, "was removed")
	must(t, r.redeem(ctx, secret{1}, carol.identity, nil, now))

	later := now.Add(2 * ticketAfterlife)
	must(t, r.issue(ctx, secret{3}, ticket{Issued: later, Expires: later.Add(time.Hour), Uses: 2}))
	must(t, r.redeem(ctx, secret{3}, bob.identity, nil, later))
	must(t, r.redeem(ctx, secret{3}, bob.posing("robert").identity, nil, later))
	if members, _ := r.members(ctx); len(members) != 2 || members["robert"].Key != bob.Key {
		t.Errorf("after a change of name the members are %+v", members)
	}
	if tickets, _ := scan[ticket](ctx, file, ticketPrefix); len(tickets) != 1 {
		t.Errorf("%d tickets are kept, and all but one are long dead", len(tickets))
	}
}
