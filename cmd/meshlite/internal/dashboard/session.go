package dashboard

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	codeLifetime     = 5 * time.Minute
	sessionLifetime  = time.Hour
	maxSecrets       = 64 // of each kind
	maxArgumentBytes = 4 << 20
)

// SignIn returns the path of a URL that signs one browser tab in, once, within a few minutes.
// The code is in the fragment, which a browser sends to no server and no log.
func (d *Dashboard) SignIn() string { return "/ui/#code=" + d.codes.issue() }

// startSession trades a code for a session. The page sends that as a header and not as a
// cookie, which other sites could ride on and other ports of the host could read.
func (d *Dashboard) startSession(w http.ResponseWriter, r *http.Request) {
	redeemed := d.codes.redeem(bearerToken(r))
	if !redeemed {
		http.Error(w, "This link has been used, or has expired.", http.StatusUnauthorized)
		return
	}
	_, _ = io.WriteString(w, d.sessions.issue())
}

// signedIn serves an API function's value as JSON, to a request that has a session.
func signedIn[T any](d *Dashboard, serve func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !d.sessions.has(bearerToken(r)) {
			http.Error(w, "The session has ended.", http.StatusUnauthorized)
			return
		}
		r.Body = http.MaxBytesReader(w, r.Body, maxArgumentBytes)
		value, err := serve(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value) // the page may have gone
	}
}

func bearerToken(r *http.Request) string {
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
}

// A secretSet holds secrets that expire. Only their hashes are kept, and the oldest make room.
type secretSet struct {
	lifetime time.Duration

	mu     sync.Mutex
	issued []issuedSecret // the oldest first
}

type issuedSecret struct {
	hash    [sha256.Size]byte
	expires time.Time
}

func (s *secretSet) issue() string {
	secret := rand.Text()
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.issued) >= maxSecrets {
		s.issued = s.issued[1:]
	}
	s.issued = append(s.issued, issuedSecret{hash: sha256.Sum256([]byte(secret)), expires: time.Now().Add(s.lifetime)})
	return secret
}

// has reports whether a secret was issued, and has not expired.
func (s *secretSet) has(secret string) bool {
	hash := sha256.Sum256([]byte(secret))
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.indexLocked(hash) >= 0
}

// redeem is [secretSet.has], and also uses the secret up.
func (s *secretSet) redeem(secret string) bool {
	hash := sha256.Sum256([]byte(secret))
	s.mu.Lock()
	defer s.mu.Unlock()
	i := s.indexLocked(hash)
	if i < 0 {
		return false
	}
	s.issued = slices.Delete(s.issued, i, i+1)
	return true
}

func (s *secretSet) indexLocked(hash [sha256.Size]byte) int {
	return slices.IndexFunc(s.issued, func(issued issuedSecret) bool {
		return issued.hash == hash && time.Now().Before(issued.expires)
	})
}
