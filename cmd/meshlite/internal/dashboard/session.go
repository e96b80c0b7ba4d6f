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
	codeLifetime    = 5 * time.Minute
	sessionLifetime = time.Hour
	mostPasses      = 64
)

// SignIn returns the path of a link that signs one browser tab in, once, within a few minutes.
// The code is in the fragment, which a browser sends to no server and no log.
func (d *Dashboard) SignIn() string { return "/ui/#code=" + d.codes.issue() }

// startSession trades a code for a session. The page sends that as a header and not as a
// cookie, which other sites could ride on and other ports of the host could read.
func (d *Dashboard) startSession(w http.ResponseWriter, r *http.Request) {
	if !d.codes.check(r, true) {
		http.Error(w, "This link has been used, or has expired.", http.StatusUnauthorized)
		return
	}
	_, _ = io.WriteString(w, d.sessions.issue())
}

// signedIn serves an API function's value as JSON, to a request that has a session.
func signedIn[T any](d *Dashboard, serve func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !d.sessions.check(r, false) {
			http.Error(w, "The session has ended.", http.StatusUnauthorized)
			return
		}
		r.Body = http.MaxBytesReader(w, r.Body, largestArguments)
		value, err := serve(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value) // the page may have gone
	}
}

// passes are secrets that expire. Only their hashes are kept, and the oldest make room.
type passes struct {
	lifetime time.Duration
	mu       sync.Mutex
	issued   []pass
}

type pass struct {
	hash    [sha256.Size]byte
	expires time.Time
}

func (p *passes) issue() string {
	secret := rand.Text()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.issued = append(p.issued[max(len(p.issued)+1-mostPasses, 0):], pass{sha256.Sum256([]byte(secret)), time.Now().Add(p.lifetime)})
	return secret
}

// check reports whether a request bears a pass, and uses it up if asked to.
func (p *passes) check(r *http.Request, useUp bool) bool {
	hash := sha256.Sum256([]byte(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")))
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.issued, func(issued pass) bool { return issued.hash == hash && time.Now().Before(issued.expires) })
	if i >= 0 && useUp {
		p.issued = slices.Delete(p.issued, i, i+1)
	}
	return i >= 0
}
