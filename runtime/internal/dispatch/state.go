package dispatch

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/meshlite/meshlite/tool"
)

const stateLifetime = time.Hour

// A continuation is what the dispatcher must know when a caller comes back with input.
// It travels, signed, in front of the source's own request state.
type continuation struct {
	Expires int64 `json:"e"`
	// Node is the pool member that asked.
	Node string `json:"n,omitempty"`
	// Asked and Confirmed are digests of the arguments that the user was asked about, or agreed to.
	Asked     string `json:"a,omitempty"`
	Confirmed string `json:"c,omitempty"`
}

// A signer binds continuations to their caller and address.
type signer struct {
	secret []byte
	id     string // tells our states from those of a source, or of a node further on
}

func newSigner(secret []byte) signer {
	if secret == nil {
		secret = []byte(rand.Text())
	}
	sum := sha256.Sum256(secret)
	return signer{secret, fmt.Sprintf("mesh-%x", sum[:4])}
}

// A binding is what a state is good for. hops keeps replicas, which share a secret, apart.
type binding struct {
	owner, address string
	hops           int
}

func (s signer) prefix(b binding) string { return fmt.Sprintf("%s-%d.", s.id, b.hops) }

func (s signer) sign(b binding, body string) string {
	mac := hmac.New(sha256.New, s.secret)
	fmt.Fprintf(mac, "%q %q %s", b.owner, b.address, body)
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:18])
}

func (s signer) wrap(b binding, c continuation, inner string) string {
	c.Expires = time.Now().Add(stateLifetime).Unix()
	fields, _ := json.Marshal(c) // strings and a number always encode
	body := base64.RawURLEncoding.EncodeToString(fields) + "." + inner
	return s.prefix(b) + s.sign(b, body) + "." + body
}

// unwrap splits a state into our part, which is zero if it has none, and the source's.
func (s signer) unwrap(b binding, state string) (c continuation, inner string, err error) {
	rest, ours := strings.CutPrefix(state, s.prefix(b))
	if !ours {
		return c, state, nil
	}
	signature, body, _ := strings.Cut(rest, ".")
	encoded, inner, _ := strings.Cut(body, ".")
	fields, err := base64.RawURLEncoding.DecodeString(encoded)
	switch {
	case err != nil || !hmac.Equal([]byte(signature), []byte(s.sign(b, body))) || json.Unmarshal(fields, &c) != nil:
		return c, "", &tool.RPCError{Code: tool.RPCInvalidParams, Message: "the requestState was changed, or belongs to another caller or request"}
	case time.Now().Unix() > c.Expires:
		return c, "", &tool.RPCError{Code: tool.RPCInvalidParams, Message: "the requestState has expired; call again without it"}
	}
	return c, inner, nil
}
