package mesh

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"strings"
	"testing"
	"unicode"

	"github.com/meshlite/meshlite/tool"
)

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

func FuzzWordsOfOtherNodes(f *testing.F) {
	f.Add("denied: no\x1b[2J")
	f.Add("\x00\x04no\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		code, reason := readRefusal(text)
		for _, words := range []string{string(code), reason, message(readVerdict(strings.NewReader(text)))} {
			if len(words) > 2000 || strings.ContainsFunc(words, unicode.IsControl) {
				t.Fatalf("%q came through", words)
			}
		}
	})
}

func TestRecordedSpliceLabel(t *testing.T) {
	if got := (splice{to: "bob", via: "hub", hops: 1}).label(); string(got) != "\x01\x03bob\x03hub\x01" {
		t.Errorf("we write %q", got)
	}
}

func TestAdditionsToInvitesLabelsAndRefusalsAreSkipped(t *testing.T) {
	raw, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(recordedInvite, invitePrefix))
	must(t, err)
	raw = append(raw[:len(raw)-crc32.Size], "\x03new"...)
	raw = binary.BigEndian.AppendUint32(raw, crc32.ChecksumIEEE(raw))
	if got, err := parseInvite(invitePrefix + base64.RawURLEncoding.EncodeToString(raw)); err != nil || got.encode() != recordedInvite {
		t.Errorf("the invite gave %+v, %v", got, err)
	}
	if got, err := parseSplice([]byte("\x01\x03bob\x03hub\x01\x03new")); err != nil || got != (splice{"bob", "hub", 1}) {
		t.Errorf("the label gave %+v, %v", got, err)
	}
	if code, reason := readRefusal("new: no"); code != tool.Unavailable || reason != "new: no" {
		t.Errorf("the refusal gave %s, %q", code, reason)
	}
}
