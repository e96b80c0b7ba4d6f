package mesh

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/meshlite/meshlite/mux"
	"github.com/meshlite/meshlite/tool"
)

// protocolVersion is the one version of docs/mesh-protocol.md that this package speaks.
const protocolVersion = 1

// A hello is what the node that dials sends, once TLS has shown its key. Secret is that of an
// invite, and is present only when the node is joining.
type hello struct {
	Versions []int  `json:"versions"`
	Name     string `json:"name"`
	Secret   []byte `json:"secret,omitempty"`
}

// A helloAnswer accepts a hello.
type helloAnswer struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
}

// sendHello makes a link out of a connection that we opened. With a secret, it asks to be enrolled.
func (m *Mesh) sendHello(ctx context.Context, conn net.Conn, remote nodeID, secret *inviteSecret) (*mux.Link, error) {
	h := hello{Versions: []int{protocolVersion}, Name: m.self.Name}
	if secret != nil {
		h.Secret = secret[:]
	}
	message, _ := json.Marshal(h) // always encodes
	link, answer, err := m.endpoint.Dial(ctx, conn, remote.Key.public(), message)
	if refused, ok := errors.AsType[*mux.Refusal](err); ok {
		code, reason := parseRefusal(refused.Reason)
		return nil, tool.Errorf(code, tool.NotRun, "%s refused this node: %s", remote.Name, reason)
	}
	switch {
	case errors.Is(err, mux.ErrWrongKey):
		return nil, errDenied("the node that answered is not %s: it has another key", remote.Name)
	case err != nil:
		return nil, tool.Errorf(tool.Unavailable, tool.NotRun, "no handshake with %s: %w", remote.Name, err)
	}
	if err := checkHelloAnswer(answer, remote); err != nil {
		link.Close()
		return nil, err
	}
	return link, nil
}

func checkHelloAnswer(message []byte, remote nodeID) error {
	var answer helloAnswer
	err := json.Unmarshal(message, &answer)
	if err != nil || answer.Version != protocolVersion {
		return tool.Errorf(tool.Protocol, tool.NotRun, "%s did not answer in version %d of the mesh protocol", remote.Name, protocolVersion)
	}
	if answer.Name != remote.Name {
		return errRenamed(remote.Name, answer.Name)
	}
	return nil
}

// answerHello makes a link out of a connection that came to us, if its other end is a peer or
// has an invite.
func (m *Mesh) answerHello(ctx context.Context, conn net.Conn) (remote nodeID, link *mux.Link, err error) {
	link, err = m.endpoint.Accept(ctx, conn, func(key ed25519.PublicKey, message []byte) ([]byte, error) {
		var h hello
		err := json.Unmarshal(message, &h)
		if err != nil || !slices.Contains(h.Versions, protocolVersion) {
			return nil, encodeRefusal(tool.Errorf(tool.Protocol, tool.NotRun, "only version %d of the mesh protocol is spoken here", protocolVersion))
		}
		remote = nodeID{h.Name, publicKey(key)}
		if err := m.admit(ctx, remote, h.Secret); err != nil {
			m.refusalLog.Do(func() {
				m.cfg.Log.Info("refused a node", "key", remote.Key, "from", conn.RemoteAddr(), "error", err)
			})
			m.observe(PeerRefused, printable(remote.Name), fmt.Sprintf("key %s, from %s: %s", remote.Key, conn.RemoteAddr(), printable(errorText(err))))
			return nil, encodeRefusal(err)
		}
		return json.Marshal(helloAnswer{Version: protocolVersion, Name: m.self.Name})
	})
	return remote, link, err
}

// admit returns nil if a node is a peer already, or if the secret that it offers enrols it.
func (m *Mesh) admit(ctx context.Context, remote nodeID, offered []byte) error {
	if err := tool.CheckName(remote.Name); err != nil {
		return err
	}
	if remote.Key == m.self.Key {
		return errDenied("both nodes have the same key: a data folder must not be copied")
	}
	m.mu.Lock()
	keyOwner := m.table.peerByKey[remote.Key]
	lastInvite := m.enrolments[remote.Name].Invite
	nameErr := m.checkNameLocked(remote)
	m.mu.Unlock()
	isPeer := keyOwner != nil && keyOwner.nodeID == remote

	if len(offered) == len(inviteSecret{}) {
		secret := inviteSecret(offered)
		// A peer shows the same invite again if our answer was lost, and that costs no use.
		repeated := isPeer && secret.id() == lastInvite
		if !repeated {
			return m.redeemInvite(ctx, remote, secret, nameErr)
		}
	}
	switch {
	case isPeer:
		return nil
	case keyOwner != nil:
		return errRenamed(keyOwner.Name, remote.Name)
	case m.store.wasRemoved(ctx, remote.Key):
		return errDenied("this node was removed, and needs a new invite")
	default:
		return errDenied("this node's key is not enrolled, and it needs an invite")
	}
}

// redeemInvite enrols a node and makes it a peer. See [peerStore.redeem] for nameErr.
func (m *Mesh) redeemInvite(ctx context.Context, remote nodeID, secret inviteSecret, nameErr error) error {
	redeem := func() error { return m.store.redeem(ctx, secret, remote, nameErr, time.Now()) }
	if err := m.updatePeers(ctx, redeem, nil); err != nil {
		return err
	}
	m.cfg.Log.Info("enrolled a peer", "peer", remote.Name, "key", remote.Key)
	m.observe(PeerJoined, remote.Name, "key "+remote.Key.String()+", with this node's invite")
	return nil
}

func errRenamed(oldName, newName string) error {
	return tool.Errorf(tool.Conflict, tool.NotRun, "the key of %q now goes by %.130q: restore that \"name\", or join again with a new invite", oldName, newName)
}

// refusalCodes are those that a refusal may start with.
var refusalCodes = [...]tool.Code{tool.Denied, tool.Conflict, tool.Invalid, tool.Protocol}

// encodeRefusal words an error as "CODE: reason" for the node that dialled. That node may be
// unknown, so an internal failure, such as the store's, is replaced by a fixed text.
func encodeRefusal(err error) error {
	if failure, ok := errors.AsType[*tool.Error](err); ok && slices.Contains(refusalCodes[:], failure.Code) {
		return fmt.Errorf("%s: %s", failure.Code, failure.Message)
	}
	return fmt.Errorf("%s: it cannot enrol a node just now", tool.Unavailable)
}

// parseRefusal reads the text of a refusal. An unknown code counts as unavailable.
func parseRefusal(text string) (tool.Code, string) {
	code, reason, _ := strings.Cut(text, ": ")
	if !slices.Contains(refusalCodes[:], tool.Code(code)) {
		return tool.Unavailable, printable(strings.TrimPrefix(text, string(tool.Unavailable)+": "))
	}
	return tool.Code(code), printable(reason)
}

// printable makes text from another node safe and short enough for a log or a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, fmt.Sprintf("%.400s", text))
}
