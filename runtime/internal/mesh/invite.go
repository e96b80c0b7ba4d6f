package mesh

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"strings"

	"github.com/meshlite/meshlite/tool"
)

const invitePrefix = "meshlite1_"

// An invite tells its holder whom to expect, where, and what to say to be enrolled.
type invite struct {
	host    identity
	secret  secret
	contact contact
}

// A contact says how to reach a peer: at an address, or privately through a relay.
type contact struct {
	Address string `json:"address,omitempty"`
	Via     string `json:"via,omitempty"`
}

type secret [16]byte

// id names an invite in the store, and does not give the secret away.
func (s secret) id() string {
	sum := sha256.Sum256(s[:])
	return hex.EncodeToString(sum[:16])
}

func (i invite) encode() string {
	var w writer
	w.fixed(i.host.Key[:])
	w.fixed(i.secret[:])
	w.text(i.host.Name)
	w.text(i.contact.Address)
	w.text(i.contact.Via)
	return invitePrefix + base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(w, crc32.ChecksumIEEE(w)))
}

// parseInvite forgives the line breaks and quotes that pasting adds. Its errors never quote the invite.
func parseInvite(text string) (invite, error) {
	text = strings.Trim(strings.Join(strings.Fields(text), ""), "\"'`<>\ufeff")
	encoded, ok := strings.CutPrefix(text, invitePrefix)
	if !ok {
		return invite{}, tool.Errorf(tool.Invalid, tool.NotRun, "this is not an invite: one starts with %q, and `meshlite invite` prints it", invitePrefix)
	}
	damaged := tool.Errorf(tool.Invalid, tool.NotRun, "the invite is cut short or damaged: copy all of it again")
	raw, err := base64.RawURLEncoding.DecodeString(encoded)
	end := len(raw) - crc32.Size
	if err != nil || end < 0 || crc32.ChecksumIEEE(raw[:end]) != binary.BigEndian.Uint32(raw[end:]) {
		return invite{}, damaged
	}
	var i invite
	r := reader{rest: raw[:end]}
	r.fixed(i.host.Key[:])
	r.fixed(i.secret[:])
	i.host.Name = r.name()
	i.contact = contact{Address: r.text(), Via: r.text()}
	if r.err != nil || (i.contact.Address == "") == (i.contact.Via == "") {
		return invite{}, damaged
	}
	return i, nil
}

// CheckInvite returns an error unless text has the form of an invite.
func CheckInvite(text string) error {
	_, err := parseInvite(text)
	return err
}
