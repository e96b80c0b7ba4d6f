package mesh

import (
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
)

// key is a node's public key, in a form that can be compared and used in a map.
type key [ed25519.PublicKeySize]byte

func (k key) public() ed25519.PublicKey { return k[:] }

func (k key) String() string { return base64.RawURLEncoding.EncodeToString(k[:]) }

func (k key) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

func (k *key) UnmarshalText(text []byte) error {
	raw, err := base64.RawURLEncoding.AppendDecode(nil, text)
	if err != nil || len(raw) != len(k) {
		return fmt.Errorf("%.60q is not a node's key", text)
	}
	*k = key(raw)
	return nil
}

// An identity is a node's name with the key that it is bound to.
type identity struct {
	Name string `json:"name"`
	Key  key    `json:"key"`
}

// is reports whether word is the node's name or its key. A word that spells a key never
// stands for a name, which any node can choose.
func (id identity) is(word string) bool {
	if word != id.Name {
		return word == id.Key.String()
	}
	var spelt key
	return spelt.UnmarshalText([]byte(word)) != nil || spelt.String() != word || spelt == id.Key
}
