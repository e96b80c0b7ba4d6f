package mux

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/meshlite/meshlite/tool"
)

// goodbyeTime bounds the wait for the other side to take a goodbye.
const goodbyeTime = time.Second

// PeerConfig describes a neighbour.
type PeerConfig struct {
	// Name is the neighbour's name, for the identity of its calls and for errors.
	Name string

	// Key is the neighbour's key. Only a link to that key can be attached.
	Key ed25519.PublicKey

	// Handler serves the neighbour's calls. A call has the identity "peer:NAME", an Origin
	// and Client that no other peer can give, this link counted in Route.Hops, and the time
	// remaining as its Timeout, which the handler enforces. The context ends if the call
	// is cancelled or cannot be resumed, but need not end when the handler returns.
	// Nil serves nothing.
	Handler tool.Handler

	// OnStream receives each stream from the neighbour's [Link.OpenStream], on a goroutine
	// of its own, and must close it. Nil refuses them.
	OnStream func(stream *Stream, label []byte)
}

// A Peer is a neighbour, and the calls to and from it, across any number of links.
// Its methods are safe for concurrent use.
type Peer struct {
	config  *Config
	about   PeerConfig
	parser  requestParser // copied for each stream
	account account

	// epoch tells this Peer from any that the node had before, whose calls it knows nothing of.
	epoch uint64

	mu       sync.Mutex
	link     *Link         // the latest, until it has ended
	changed  chan struct{} // closed and replaced when something that is waited for changes
	expiry   *time.Timer   // runs from the end of one link to the greeting of the next
	draining bool
	closed   bool

	// Calls to the neighbour.
	issued uint64          // the latest call's number
	calls  map[uint64]bool // those under way, and whether each is a subscription
	era    uint64          // grows when calls under way can no longer be resumed
	lost   error           // why it last grew

	// Calls from the neighbour.
	farEpoch uint64
	ledger   ledger
}

// NewPeer returns a peer with no link yet.
func (e *Endpoint) NewPeer(about PeerConfig) *Peer {
	limits := e.config.Limits
	p := &Peer{
		config: &e.config,
		about:  about,
		parser: requestParser{
			identity: tool.Identity("peer:" + about.Name),
			scope:    base64.RawURLEncoding.EncodeToString(about.Key) + "/",
		},
		account: account{budget: e.config.Budget, share: int64(max(limits.Buffered/2, 2*(limits.Message+fieldRoom)))},
		epoch:   rand.Uint64() | 1,
		changed: make(chan struct{}),
		calls:   map[uint64]bool{},
	}
	p.ledger = ledger{account: &p.account, limit: int64(e.config.Kept), entries: map[uint64]*served{}}
	return p
}

// Attach starts a link and makes it the peer's only one, without waiting for the other
// side. Calls that were under way go on over it. On an error the link is closed.
func (p *Peer) Attach(l *Link) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.peer != nil {
		return errors.New("the link is already attached")
	}
	var err error
	switch {
	case p.closed:
		err = ErrClosed
	case !l.key.Equal(p.about.Key):
		err = ErrWrongKey
	default:
		l.session, err = l.wire.newSession(l.dialled)
	}
	if err != nil {
		l.end(err)
		return err
	}
	if p.link != nil {
		p.link.end(ErrReplaced)
		p.unlink()
	}
	l.peer, p.link = p, l
	l.post(p.greeting())
	if p.draining {
		l.post(frame{kind: kindDraining})
	}
	go l.run()
	return nil
}

// Link returns the peer's link, or nil if it has none that lasts.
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
	// Calling and Serving count the calls under way to the neighbour, and from it.
	Calling, Serving int
	// Kept and KeptBytes measure the replies that it has not acknowledged.
	Kept      int
	KeptBytes tool.Size
}

// Stats returns the peer's figures.
func (p *Peer) Stats() PeerStats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return PeerStats{len(p.calls), p.ledger.running, p.ledger.kept, tool.Size(p.ledger.keptBytes)}
}

// Shutdown refuses new calls from the neighbour, ends its subscriptions, waits until every
// other call in either direction has its reply, and then closes the peer. A link that is
// attached meanwhile is used. If ctx ends first, Shutdown closes at once and says so.
func (p *Peer) Shutdown(ctx context.Context, reason string) error {
	defer p.Close(reason)
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.draining {
		p.draining = true
		p.post(frame{kind: kindDraining})
		p.ledger.endSubscriptions(errDraining(tool.Unknown))
	}
	for !p.drained() {
		if !p.await(ctx) {
			return fmt.Errorf("calls with %s were still under way: %w", p.about.Name, context.Cause(ctx))
		}
	}
	return nil
}

func errDraining(outcome tool.Outcome) *tool.Error {
	return tool.Errorf(tool.Unavailable, outcome, "the node is shutting down")
}

func (p *Peer) drained() bool {
	if p.closed {
		return true
	}
	for _, subscription := range p.calls {
		if !subscription {
			return false
		}
	}
	if p.link == nil {
		return len(p.ledger.entries) == 0
	}
	return p.link.settled
}

// Close ends the peer for good. Calls to the neighbour fail, those from it are cancelled,
// and it is told the reason if it still listens. Close does not wait for handlers.
func (p *Peer) Close(reason string) {
	p.mu.Lock()
	l := p.link
	if !p.closed {
		p.closed = true
		if l != nil {
			l.parting.Store(true)
			l.post(frame{kind: kindGoodbye, body: []byte(printable([]byte(reason)))})
			p.unlink()
		}
		p.lose(ErrClosed)
	}
	p.mu.Unlock()
	if l == nil {
		return
	}
	// The other side hangs up when it has read the goodbye. If we did, TCP might discard it.
	awaitBriefly(l.done)
	l.end(ErrClosed)
	awaitBriefly(l.stopped)
}

func awaitBriefly(done <-chan struct{}) {
	select {
	case <-done:
	case <-time.After(goodbyeTime):
	}
}

// detach is called when a link has ended.
func (p *Peer) detach(l *Link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.link != l {
		return
	}
	p.unlink()
	if _, left := errors.AsType[*Goodbye](l.err); left {
		p.lose(l.err)
	}
}

// The methods below are called with p.mu held, but for those that take a frame.

// unlink leaves the peer with no link, and starts the resume window.
func (p *Peer) unlink() {
	l := p.link
	p.link = nil
	l.retire(len(l.idle))
	p.ledger.wakeAll()
	p.wake()
	if p.expiry != nil || len(p.calls)+len(p.ledger.entries) == 0 {
		return
	}
	var expiry *time.Timer
	expiry = time.AfterFunc(p.config.ResumeWindow, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.expiry == expiry {
			p.lose(fmt.Errorf("%w, and no new link came within %v", l.Err(), p.config.ResumeWindow))
		}
	})
	p.expiry = expiry
}

func (p *Peer) stopExpiry() {
	if p.expiry != nil {
		p.expiry.Stop()
		p.expiry = nil
	}
}

// lose gives up the calls under way in both directions.
func (p *Peer) lose(cause error) {
	p.stopExpiry()
	p.era, p.lost = p.era+1, cause
	p.ledger.forgetAll(tool.Errorf(tool.Cancelled, tool.Unknown, "the caller on %s is gone: %w", p.about.Name, cause))
	p.wake()
}

// post sends a control frame if there is a link. The next greeting makes up for one that is lost.
func (p *Peer) post(f frame) {
	if p.link != nil {
		p.link.post(f)
	}
}

func (p *Peer) wake() {
	close(p.changed)
	p.changed = make(chan struct{})
}

// await releases p.mu until something changes, and reports false if ctx ends first.
func (p *Peer) await(ctx context.Context) bool {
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

func (p *Peer) greeting() frame {
	f := frame{kind: kindGreeting}
	f.fields = f.fields.
		number(tagNumber, p.issued).
		number(tagEpoch, p.epoch).
		number(tagMessageLimit, uint64(p.config.Limits.Message)).
		number(tagCallLimit, uint64(p.config.Limits.LinkCalls))
	for number := range p.calls {
		f.body = binary.AppendUvarint(f.body, number)
	}
	return f
}

func (p *Peer) onGreeting(l *Link, a arrival, fields *fieldSet) error {
	epoch := fields.number(tagEpoch)
	if a.kind != kindGreeting || epoch == 0 {
		return violation("the control stream does not start with a greeting")
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.link != l {
		return ErrReplaced
	}
	if epoch != p.farEpoch {
		p.lose(errors.New("the other node has restarted"))
		// Any call that it has made so far may have run here before this Peer existed.
		p.farEpoch, p.ledger.mark = epoch, fields.number(tagNumber)
	}
	if err := p.ledger.keepOnly(a.body); err != nil {
		return err
	}
	l.sendLimit = int64(min(fields.number(tagMessageLimit), uint64(p.config.Limits.Message)))
	l.callLimit = int(min(fields.number(tagCallLimit), uint64(p.config.Limits.LinkCalls), math.MaxInt32))
	l.greeted = true
	close(l.ready)
	p.stopExpiry()
	p.wake()
	return nil
}

// onControl handles the control frames that concern calls.
func (p *Peer) onControl(l *Link, a arrival, fields *fieldSet) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.link != l {
		return nil // its numbers may be those of another epoch
	}
	switch a.kind {
	case kindAck:
		return eachNumber(a.body, p.ledger.acknowledge)
	case kindCancel:
		p.ledger.cancel(a.call, parseError(a.body))
	case kindAnswer:
		p.ledger.answer(a, fields.number(tagEvent))
	case kindDraining:
		l.draining = true
		p.settle()
	case kindSettled:
		l.settled = true
		p.wake()
	default:
		return unexpected(a.kind)
	}
	return nil
}

// settle tells a draining neighbour when no call waits for it any more.
func (p *Peer) settle() {
	if p.link != nil && p.link.draining && len(p.calls) == 0 {
		p.post(frame{kind: kindSettled})
	}
}
