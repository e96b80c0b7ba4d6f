// Package keyring has the cryptography of an encrypted store. Values are encrypted with random
// data keys, which make up a [Ring]. The ring is stored with them, encrypted in turn by a [Lock]
// that comes from the configured key. docs/store.md specifies both forms.
package keyring

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/meshlite/meshlite/store/internal/format"
)

const (
	idLength   = 8
	saltLength = 24
	keyLength  = 32
	// iterations of PBKDF2 slow down guessing, in case the configured key is a passphrase.
	iterations = 100_000
)

var (
	// ErrKey is exported and documented by package store. Its text follows the name of a store.
	ErrKey = errors.New("is encrypted")
	// ErrMissingKey is the error of whoever finds a ring, and has no key.
	ErrMissingKey = fmt.Errorf("%w, and store.encryptionKey is not set", ErrKey)
)

// A Ring holds the data keys of a store. It is not changed once it is in use.
type Ring struct {
	// Keys all decrypt, and the last one encrypts.
	Keys []DataKey `json:"keys"`
	// Exposed says that the last data key has been locked with a key that is now replaced.
	Exposed bool `json:"exposed,omitempty"`
	// Converting says that some values may not be encrypted with the last data key yet.
	Converting bool `json:"converting,omitempty"`
	// HasPlain says that some of those may not be encrypted at all.
	HasPlain bool `json:"plain,omitempty"`
}

// A DataKey encrypts values. Its random ID starts each of them, so no earlier plain value looks like one.
type DataKey struct {
	ID     []byte `json:"id"`
	Secret []byte `json:"secret"`
}

// AddKey makes a new data key the one that encrypts.
func (r *Ring) AddKey() {
	r.Keys = append(slices.Clip(r.Keys), DataKey{ID: random(idLength), Secret: random(keyLength)})
	r.Exposed = false
}

// Encrypt returns the stored form of a value, which is good under that key alone.
// An empty value stays empty.
func (r *Ring) Encrypt(key string, value []byte) []byte {
	if len(value) == 0 {
		return value
	}
	dataKey := r.Keys[len(r.Keys)-1]
	return encrypt(dataKey.ID, dataKey.Secret, key, value)
}

// Decrypt undoes [Ring.Encrypt]. Its error is a [format.ErrDamaged].
func (r *Ring) Decrypt(key string, stored []byte) ([]byte, error) {
	for _, dataKey := range r.Keys {
		encrypted, found := bytes.CutPrefix(stored, dataKey.ID)
		if !found {
			continue
		}
		value, ok := decrypt(dataKey.Secret, key, encrypted)
		if !ok {
			return nil, format.Damagedf("the value of %.80q has been changed, or moved from another key", key)
		}
		return value, nil
	}
	if len(stored) == 0 || r.HasPlain {
		return stored, nil
	}
	return nil, format.Damagedf("the value of %.80q is not encrypted with any of its keys", key)
}

// IsCurrent reports whether a stored value is as [Ring.Encrypt] would leave it.
func (r *Ring) IsCurrent(stored []byte) bool {
	return len(stored) == 0 || bytes.HasPrefix(stored, r.Keys[len(r.Keys)-1].ID)
}

// A Lock encrypts and decrypts rings with the configured keys. It is safe for concurrent use.
type Lock struct {
	key, previousKey string

	mu sync.Mutex
	// salt is that of the rings that the lock closes. It is the first that it met, which saves a derivation.
	salt    []byte
	derived map[derivation][]byte
}

type derivation struct{ key, salt string }

// A storedRing is a ring as the store has it.
type storedRing struct {
	Salt []byte `json:"salt"`
	Ring []byte `json:"ring"`
}

// ringLabel stands for the key that a ring is bound to. A backup can move a ring between stores.
const ringLabel = "keyring"

// NewLock returns the lock of a configuration. Either key may be empty.
func NewLock(key, previousKey string) *Lock {
	return &Lock{key: key, previousKey: previousKey, derived: map[derivation][]byte{}}
}

// HasKey reports whether the configuration asks for encryption.
func (l *Lock) HasKey() bool { return l.key != "" }

// Open decrypts a stored ring, and reports whether that took the previous key.
// Its error is an [ErrKey] or a [format.ErrDamaged].
func (l *Lock) Open(value []byte) (ring Ring, byPrevious bool, err error) {
	if !l.HasKey() {
		return Ring{}, false, ErrMissingKey
	}
	var stored storedRing
	if json.Unmarshal(value, &stored) != nil || len(stored.Salt) != saltLength {
		return Ring{}, false, format.Damagedf("its keyring cannot be read")
	}
	text, ok := decrypt(l.derive(l.key, stored.Salt), ringLabel, stored.Ring)
	if !ok && l.previousKey == "" {
		return Ring{}, false, fmt.Errorf("%w with a key other than store.encryptionKey; to change the key, give the old one as store.previousEncryptionKey", ErrKey)
	}
	if !ok {
		byPrevious = true
		text, ok = decrypt(l.derive(l.previousKey, stored.Salt), ringLabel, stored.Ring)
	}
	if !ok {
		return Ring{}, false, fmt.Errorf("%w with a key other than store.encryptionKey and store.previousEncryptionKey", ErrKey)
	}
	if json.Unmarshal(text, &ring) != nil || len(ring.Keys) == 0 {
		return Ring{}, false, format.Damagedf("its keyring has no keys")
	}
	return ring, byPrevious, nil
}

// Close returns the stored form of a ring, which the current key opens.
func (l *Lock) Close(ring Ring) []byte {
	salt := l.keepSalt(random(saltLength))
	text, _ := json.Marshal(ring) // Bytes and booleans always encode.
	value, _ := json.Marshal(storedRing{Salt: salt, Ring: encrypt(nil, l.derive(l.key, salt), ringLabel, text)})
	return value
}

// keepSalt returns the lock's salt, which is the given one if it had none.
func (l *Lock) keepSalt(salt []byte) []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.salt == nil {
		l.salt = salt
	}
	return l.salt
}

func (l *Lock) derive(key string, salt []byte) []byte {
	l.keepSalt(salt)
	l.mu.Lock()
	defer l.mu.Unlock()
	from := derivation{key, string(salt)}
	if l.derived[from] == nil {
		l.derived[from] = must(pbkdf2.Key(sha256.New, key, salt, iterations, keyLength))
	}
	return l.derived[from]
}

// encrypt returns prefix, a random salt, and the value in AES-256-GCM with the label as its additional data.
func encrypt(prefix, secret []byte, label string, value []byte) []byte {
	salt := random(saltLength)
	aead := cipherFor(secret, salt)
	stored := make([]byte, 0, len(prefix)+len(salt)+len(value)+aead.Overhead())
	stored = append(stored, prefix...)
	stored = append(stored, salt...)
	return aead.Seal(stored, salt[:aead.NonceSize()], value, []byte(label))
}

func decrypt(secret []byte, label string, encrypted []byte) (value []byte, ok bool) {
	if len(encrypted) < saltLength {
		return nil, false
	}
	salt := encrypted[:saltLength]
	aead := cipherFor(secret, salt)
	value, err := aead.Open(nil, salt[:aead.NonceSize()], encrypted[saltLength:], []byte(label))
	return value, err == nil
}

// cipherFor gives each value a key of its own. With random nonces, one key of GCM is good for
// only 2³² values, which a busy node writes in a week.
func cipherFor(secret, salt []byte) cipher.AEAD {
	mac := hmac.New(sha256.New, secret)
	mac.Write(salt)
	block := must(aes.NewCipher(mac.Sum(nil)))
	return must(cipher.NewGCM(block))
}

func random(length int) []byte {
	value := make([]byte, length)
	rand.Read(value)
	return value
}

// must is for functions that fail only on a wrong length, and the lengths here are constants.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
