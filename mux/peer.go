package mux

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/meshlite/meshlite/mux/internal/frame"
	"github.com/meshlite/meshlite/tool"
)

// PeerConfig describes the node at the other end of a [Peer]'s links.
type PeerConfig struct {
	// Name is what this node calls the peer, in the identity of its calls and in errors.
	Name string

	// Key is the peer's key. Only a link to that key can be attached.
	Key ed25519.PublicKey

	// Handler serves the peer's calls, many at once. Nil refuses them.
	//
	// A call has the identity "peer:NAME", an Origin and a Client that no other peer can give,
	// and this link counted in Route.Hops. Its Timeout is the time that the caller has left,
	// which the handler must enforce, since the context has no deadline. The context ends when
	// the call is cancelled or can no longer be resumed, or else when the handler returns.
	// A panic fails the call as [tool.Crashed].
	//
	// The context and the call belong to this call alone, so the handler may keep them. It must
	// not change the bytes of a result that it has returned, which may have to be sent again.
	Handler tool.Handler

	// MayActFor reports whether the peer is believed about the OnBehalfOf of a call. If not,
	// the handler gets the call without it. It must not block. Nil believes nothing.
	MayActFor func(tool.Principal) bool

	// OnStream receives each stream from the peer's [Link.OpenStream], on a goroutine of its
	// own, and must close it. Nil refuses them.
	OnStream func(stream *Stream, label []byte)
}

// A Peer is another node, and the calls to and from it, across any number of links.
// It has one link at a time. Its methods are safe for concurrent use.
type Peer struct {
	config   *Config
	name     string
	key      ed25519.PublicKey
	handler  tool.Handler
	onStream func(*Stream, []byte)
	parser   frame.RequestParser // copied for each stream
	account  account

	// epoch is random. It tells this Peer from any earlier one for the same node, such as one
	// from before a restart, of whose calls it knows nothing.
	epoch uint64

	mu          sync.Mutex
	link        *Link         // the latest, until it has ended
	linkStopped chan struct{} // closed when the latest link has stopped
	changed     chan struct{} // closed and replaced by broadcastLocked
	resumeTimer *time.Timer   // runs from the end of one link to the greeting of the next
	draining    bool
	closed      bool

	// Calls to the peer.
	lastNumber     uint64                   // of the latest call
	outbound       map[uint64]*outboundCall // by number
	partialReplies partialFrames            // with the events
	giveUps        uint64                   // counts giveUpCallsLocked; a call begun before the latest cannot resume
	giveUpCause    error                    // of the latest give-up
	abandoned      int                      // the calls in outbound whose callers have left
	abandonedBytes int64                    // of their requests

	// Calls from the peer.
	remoteEpoch uint64
	ledger      ledger
}

// NewPeer returns a peer that has no link yet. A program keeps one Peer for each other node,
// because only the Peer that began a call can resume it, and closes it when done.
func (e *Endpoint) NewPeer(config PeerConfig) *Peer {
	limits := e.config.Limits
	share := max(limits.Buffered/2, 2*(limits.Message+frame.FieldAllowance))
	p := &Peer{
		config:   &e.config,
		name:     config.Name,
		key:      config.Key,
		handler:  config.Handler,
		onStream: config.OnStream,
		parser: frame.RequestParser{
			MayActFor: config.MayActFor,
			Identity:  tool.Identity("peer:" + config.Name),
			Scope:     base64.RawURLEncoding.EncodeToString(config.Key) + "/",
		},
		account:     account{budget: e.config.Budget, share: int64(share)},
		epoch:       rand.Uint64() | 1, // never zero
		changed:     make(chan struct{}),
		outbound:    map[uint64]*outboundCall{},
		linkStopped: make(chan struct{}),
	}
	close(p.linkStopped)
	p.partialReplies = partialFrames{&p.account, map[uint64]*partialFrame{}}
	p.ledger = ledger{
		account:         &p.account,
		maxKeptBytes:    int64(e.config.KeptReplies),
		calls:           map[uint64]*inboundCall{},
		partialRequests: partialFrames{&p.account, map[uint64]*partialFrame{}},
	}
	return p
}

// Attach starts a link and makes it the peer's only one, without waiting for the other side.
// An earlier link ends with [ErrReplaced], and the calls under way resume on the new one.
//
// Attach closes the link and fails with [ErrWrongKey] if the link leads to another node, or
// with [ErrClosed] if the peer is closed. A link can be attached only once.
func (p *Peer) Attach(link *Link) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if link.peer != nil {
		return errors.New("the link is already attached")
	}
	var err error
	switch {
	case p.closed:
		err = ErrClosed
	case !link.key.Equal(p.key):
		err = ErrWrongKey
	default:
		link.session, err = link.conn.NewSession(link.dialled)
	}
	if err != nil {
		link.end(err)
		return err
	}
	if p.link != nil {
		p.link.end(ErrReplaced)
		p.unlinkLocked()
	}
	link.peer = p
	p.link = link
	if p.draining {
		link.controlQueue.add(frame.Frame{Kind: frame.KindDraining})
	}
	go link.run(p.linkStopped)
	p.linkStopped = link.stopped
	return nil
}

// Link returns the peer's link, or nil if it has none or the link has ended.
func (p *Peer) Link() *Link {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.link == nil || p.link.Err() != nil {
		return nil
	}
	return p.link
}

// PeerStats describe a peer at one moment.
type PeerStats struct {
	// Calling counts the active calls to the peer, and Serving those from it.
	Calling, Serving int
}

// Stats returns the peer's figures.
func (p *Peer) Stats() PeerStats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return PeerStats{Calling: len(p.outbound) - p.abandoned, Serving: p.ledger.running}
}

// detach is called when a link has ended.
func (p *Peer) detach(l *Link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.link != l {
		return
	}
	p.unlinkLocked()
	if isGoodbye(l.err) {
		p.giveUpCallsLocked(l.err)
	}
}

// unlinkLocked leaves the peer with no link, and starts the resume window.
func (p *Peer) unlinkLocked() {
	l := p.link
	p.link = nil
	p.ledger.wakeAll()
	p.broadcastLocked()

	hasCalls := len(p.outbound) > 0 || len(p.ledger.calls) > 0 || len(p.ledger.partialRequests.byCall) > 0
	if hasCalls && p.resumeTimer == nil {
		p.startResumeTimerLocked(l)
	}
}

func (p *Peer) startResumeTimerLocked(ended *Link) {
	var timer *time.Timer
	timer = time.AfterFunc(p.config.ResumeWindow, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.resumeTimer == timer { // Otherwise it was stopped while this waited for the lock.
			p.giveUpCallsLocked(fmt.Errorf("%w, and no new link came within %v", ended.Err(), p.config.ResumeWindow))
		}
	})
	p.resumeTimer = timer
}

func (p *Peer) stopResumeTimerLocked() {
	if p.resumeTimer != nil {
		p.resumeTimer.Stop()
		p.resumeTimer = nil
	}
}

// giveUpCallsLocked fails the active calls to the peer, and cancels those from it.
func (p *Peer) giveUpCallsLocked(cause error) {
	p.stopResumeTimerLocked()
	p.giveUps++
	p.giveUpCause = cause
	p.ledger.forgetAll(tool.Errorf(tool.Cancelled, tool.Unknown, "the caller on %s is gone: %w", p.name, cause))
	p.broadcastLocked()
}

// queueControlLocked sends a control frame if there is a link. The next greeting makes up for
// one that is lost.
func (p *Peer) queueControlLocked(f frame.Frame) {
	if p.link != nil {
		p.link.controlQueue.add(f)
	}
}

// broadcastLocked wakes every goroutine in awaitChangeLocked.
func (p *Peer) broadcastLocked() {
	close(p.changed)
	p.changed = make(chan struct{})
}

// awaitChangeLocked releases the lock until the next broadcast, and reports false if ctx ends first.
func (p *Peer) awaitChangeLocked(ctx context.Context) bool {
	changed := p.changed
	p.mu.Unlock()
	defer p.mu.Lock()
	select {
	case <-changed:
		return true
	case <-ctx.Done():
		return false
	}
}
