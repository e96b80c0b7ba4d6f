package mesh

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/meshlite/meshlite/mux"
	"github.com/meshlite/meshlite/runtime/internal/dispatch"
	"github.com/meshlite/meshlite/tool"
)

// These are the reasons that a node gives when it ends a link for good.
const (
	reasonStopped = "it has stopped"
	reasonRemoved = "it has removed this node from its peers"
)

// A peer is a node that this one links to: an enrolled node or a replica. It outlives its links,
// and has one at a time.
type peer struct {
	*tablePeer
	mesh *Mesh
	// muxPeer carries the calls in both directions, from one link to the next.
	muxPeer *mux.Peer
	// ctx ends when the peer is removed or the mesh closes.
	ctx    context.Context
	cancel context.CancelFunc
	// splices counts the private links that the peer has open through this node.
	splices atomic.Int32
	// inTrustList and replica are copies for the path of a call, which must not take Mesh.mu.
	inTrustList, replica atomic.Bool

	// These belong to the goroutines of run.
	receiver  routeReceiver
	announcer announcer
	// batchLimiter slows a peer that sends batches at more than twice the rate that it should.
	batchLimiter *rate.Limiter
	// newLink signals that link has been set.
	newLink chan struct{}

	// These are guarded by Mesh.mu.
	config   peerConfig
	link     *mux.Link // nil while there is none
	linkedAt time.Time
	// lastErr is why the last link ended, or the last dial failed.
	lastErr   error
	lastErrAt time.Time
	// lostErr is why the peer's routes were withdrawn: it left, or its resume window ran out.
	// The peer counts as lost until it announces routes again.
	lostErr error
	// present is set from its first routes until they are withdrawn, across any brief cuts.
	present bool
}

// addPeerLocked makes a peer and starts its goroutines, unless the mesh has closed.
func (m *Mesh) addPeerLocked(config peerConfig) {
	if m.ctx.Err() != nil {
		return
	}
	id := config.enrolment.nodeID
	private := config.enrolment.Via != ""
	p := &peer{
		tablePeer:    m.table.addPeer(id, private),
		mesh:         m,
		config:       config,
		receiver:     routeReceiver{self: m.self.Key, sender: id, limit: m.cfg.CatalogueLimit},
		batchLimiter: rate.NewLimiter(2*batchRate, 2*batchRate),
		newLink:      make(chan struct{}, 1),
	}
	p.announcer = newAnnouncer(p)
	p.ctx, p.cancel = context.WithCancel(m.ctx)
	p.muxPeer = m.endpoint.NewPeer(mux.PeerConfig{
		Name:      id.Name,
		Key:       id.Key.public(),
		Handler:   p.onCall,
		MayActFor: p.mayActFor,
		OnStream:  p.onStream,
	})
	m.peers[id.Name] = p
	m.goLocked(p.run)
	m.goLocked(p.dialLoop)
	m.goLocked(p.closeWhenDone)
}

// closeWhenDone waits until the peer is removed or the mesh closes, and tells the peer which it was.
func (p *peer) closeWhenDone() {
	<-p.ctx.Done()
	if p.mesh.ctx.Err() != nil {
		p.muxPeer.Close(reasonStopped)
	} else {
		p.muxPeer.Close(reasonRemoved)
	}
}

func (m *Mesh) removePeerLocked(p *peer) {
	if p.present {
		m.observe(PeerLeft, p.Name, "it is no longer a peer")
	}
	p.cancel()
	delete(m.peers, p.Name)
	m.table.removePeer(p.tablePeer)
	m.forgetReachedLocked(p.Name)
	m.clearTombstonesLocked(p)
}

// mayActFor reports whether the peer is believed about whom a call is made for. A replica has the
// same identities and tenants as this node. A peer that the policy lists is believed about tokens,
// users and nodes, but its program, local clients, plugins and tenants are not this node's.
// Joining a peer is not enough, since that is done to use its tools and not to lend it credentials.
func (p *peer) mayActFor(principal tool.Principal) bool {
	if p.replica.Load() {
		return true
	}
	identity := principal.Identity
	belongsToPeer := identity == tool.Program || identity == tool.Local || identity.Kind() == "plugin" || principal.Tenant != ""
	return p.inTrustList.Load() && !belongsToPeer
}

// onCall gives a call from the peer to the dispatcher. It refuses calls from the moment of the
// peer's removal, since the link takes a little longer to close.
func (p *peer) onCall(ctx context.Context, call *tool.Call) (tool.Result, error) {
	if p.ctx.Err() != nil {
		return tool.Result{}, tool.Errorf(tool.Unavailable, tool.NotRun, "%s has ended the link", p.mesh.self.Name)
	}
	if call.Method == methodKeyed || call.Method == methodClearCache {
		return p.onReplicaCall(ctx, call)
	}
	if call.Method == dispatch.MethodRefreshLists {
		return p.mesh.cfg.Dispatcher.ServeRefreshLists(call), nil
	}
	return p.mesh.cfg.Dispatcher.CallOwned(ctx, call)
}

// simultaneousDialWindow is how soon after one link another, dialled from the other end, shows
// that both ends dialled at once. A later one means that the other end has given up on the first.
const simultaneousDialWindow = 3 * time.Second

// attachLocked puts a new link to use, or closes it.
func (m *Mesh) attachLocked(remote nodeID, link *mux.Link) {
	p := m.peers[remote.Name]
	if p == nil || p.ctx.Err() != nil || p.prefersCurrentLinkLocked(link) {
		link.Close()
		return
	}
	if err := p.muxPeer.Attach(link); err != nil {
		link.Close()
		return
	}
	p.link = link
	p.linkedAt = time.Now()
	select {
	case p.newLink <- struct{}{}:
	default:
	}
	m.broadcastLocked()
}

// prefersCurrentLinkLocked reports whether to keep the current link rather than a newer one.
// When two nodes dial each other at once, both keep the link that the lower key dialled.
func (p *peer) prefersCurrentLinkLocked(newer *mux.Link) bool {
	current := p.muxPeer.Link()
	if current == nil || current.Dialled() == newer.Dialled() || time.Since(p.linkedAt) > simultaneousDialWindow {
		return false
	}
	ourKeyIsLower := bytes.Compare(p.mesh.self.Key[:], p.Key[:]) < 0
	return current.Dialled() == ourKeyIsLower
}

// run serves one link after another, and withdraws the peer's routes if a resume window ends
// before they are live again.
func (p *peer) run() {
	m := p.mesh
	var windowEnd <-chan time.Time
	for {
		select {
		case <-p.ctx.Done():
			return
		case <-windowEnd:
			p.receiver.forget()
			p.expireRoutes()
		case <-p.newLink:
			m.mu.Lock()
			link := p.link
			m.mu.Unlock()
			if link == nil {
				continue
			}
			cause := p.serveLink(link, windowEnd)
			wasLive := p.linkEnded(link, cause)
			if wasLive {
				windowEnd = time.After(m.cfg.ResumeWindow)
			}
		}
	}
}

// serveLink exchanges routes over a link until it ends, and returns the cause. The resume window
// of an earlier link keeps running until this one's first batch.
func (p *peer) serveLink(link *mux.Link, windowEnd <-chan time.Time) error {
	ctx, cancel := context.WithCancel(p.ctx)
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() {
		defer cancel() // so that a backlog of batches cannot keep a dead link's routes live
		select {
		case <-windowEnd:
			p.expireRoutes()
			<-link.Done()
		case <-link.Done():
		}
	})

	ourWant := wantRecord{state: p.receiver.state, limit: p.receiver.limit}
	peerWants := make(chan wantRecord, 1)
	running.Go(func() { p.announcer.run(ctx, link, ourWant, peerWants) })

	handlers := recordHandlers{
		onWant: func(want wantRecord) {
			select {
			case peerWants <- want:
			default:
			}
		},
		onCommit: func(changed map[string]*route) {
			p.applyBatch(changed)
			_ = p.batchLimiter.WaitN(ctx, batchCost(p.receiver.weight)) // read sees for itself that ctx has ended
		},
		onLeave: func() { p.handleLeave(reasonStopped) },
	}
	p.receiver.batch = openBatch{} // drop any batch that the last link left unfinished
	for {
		message, err := link.Receive()
		if err == nil {
			err = p.receiver.read(ctx, message, handlers)
		}
		if err != nil {
			return closeAfterReadError(link, err)
		}
	}
}

// closeAfterReadError ends a link whose reading has failed, and returns the first cause.
func closeAfterReadError(link *mux.Link, err error) error {
	if tool.CodeOf(err) == tool.Protocol {
		link.Close()
		return err
	}
	<-link.Done() // it has ended, or its peer is being closed and has a goodbye to send
	return link.Err()
}

// applyBatch puts a batch of the peer's changes in the table. The first on a link makes the
// peer's routes live.
func (p *peer) applyBatch(routes map[string]*route) {
	m := p.mesh
	m.mu.Lock()
	defer m.mu.Unlock()
	if p.ctx.Err() != nil {
		return
	}
	if p.lostErr != nil {
		// The table has dropped all of the peer's routes, so the changed ones are not enough.
		routes = p.receiver.routes
	}
	for name, r := range routes {
		m.table.set(p.tablePeer, name, r)
	}
	if !p.live {
		m.cfg.Log.Info("linked to a peer", "peer", p.Name)
		if !p.present {
			p.present = true
			m.observe(PeerLinked, p.Name, "key "+p.Key.String())
		}
		m.table.setLive(p.tablePeer, true)
		p.lostErr = nil
		// The routes are installed first, or a call could find neither a tombstone nor a route.
		defer m.clearTombstonesLocked(p)
	}
	m.installChangesLocked()
}

// linkEnded notes the end of a link, and makes the peer's routes wait. It reports whether they
// were live, in which case a resume window starts.
func (p *peer) linkEnded(link *mux.Link, cause error) (wasLive bool) {
	if goodbye, ok := errors.AsType[*mux.Goodbye](cause); ok {
		p.handleLeave(printable(goodbye.Reason))
	}
	m := p.mesh
	m.mu.Lock()
	defer m.mu.Unlock()
	if p.ctx.Err() != nil {
		return false
	}
	wasLive = p.live
	if p.link == link { // otherwise a newer link has replaced it
		p.link = nil
		violation := tool.CodeOf(cause) == tool.Protocol
		if p.lostErr == nil || violation {
			newViolation := violation && isNewFailure(p.lastErr, cause)
			p.noteFailureLocked(cause, wasLive || newViolation)
		}
	}
	m.table.setLive(p.tablePeer, false)
	m.installChangesLocked()
	return wasLive
}

// noteFailureLocked records why the peer has no link, and logs a new failure unless it is
// expected: this node is stopping, the peer is a replica, which comes and goes, or the peer is
// lost and still cannot be reached.
func (p *peer) noteFailureLocked(err error, isNew bool) {
	stillLost := p.lostErr != nil && tool.CodeOf(err) == tool.Unavailable
	expected := p.mesh.cfg.Dispatcher.Draining() || p.config.replica || stillLost
	if isNew && !expected {
		p.mesh.cfg.Log.Warn("no link to a peer", "peer", p.Name, "error", err)
	}
	p.setLastErrLocked(err)
	p.mesh.broadcastLocked()
}

func (p *peer) setLastErrLocked(err error) {
	p.lastErr = err
	p.lastErrAt = time.Now()
}

// handleLeave withdraws the routes of a peer that has said that it is leaving.
func (p *peer) handleLeave(reason string) {
	p.receiver.forget()
	p.mesh.mu.Lock()
	defer p.mesh.mu.Unlock()
	if p.ctx.Err() == nil && p.lostErr == nil {
		p.setLastErrLocked(tool.Errorf(tool.Unavailable, tool.NotRun, "%s has left: %s", p.Name, reason))
		p.withdrawRoutesLocked(p.lastErr)
	}
}

// expireRoutes withdraws the peer's routes at the end of a resume window, unless they are live again.
func (p *peer) expireRoutes() {
	m := p.mesh
	m.mu.Lock()
	defer m.mu.Unlock()
	if p.ctx.Err() != nil || p.lostErr != nil || p.live {
		return
	}
	if p.link != nil {
		p.setLastErrLocked(tool.Errorf(tool.Unavailable, tool.NotRun, "%s is linked again, but has announced nothing within %s of the cut", p.Name, m.cfg.ResumeWindow))
		p.withdrawRoutesLocked(p.lastErr)
		return
	}
	why := tool.Errorf(tool.Unavailable, tool.NotRun, "the link to %s has been down for over %s: %s", p.Name, m.cfg.ResumeWindow, errorText(p.lastErr))
	p.withdrawRoutesLocked(why)
}

// withdrawRoutesLocked takes the peer's routes out of the table, and marks the peer as lost.
func (p *peer) withdrawRoutesLocked(why error) {
	m := p.mesh
	p.lostErr = why
	m.cfg.Log.Info("withdrew a peer's tools", "peer", p.Name, "reason", errorText(p.lostErr))
	if p.present {
		p.present = false
		m.observe(PeerLeft, p.Name, errorText(why))
	}
	m.table.setLive(p.tablePeer, false)
	m.table.withdrawAll(p.tablePeer)
	m.installChangesLocked()
}

// errorText returns an error's text without the code and outcome, which belong to calls.
func errorText(err error) string {
	if failure, ok := err.(*tool.Error); ok { //nolint:errorlint // a wrapper's own words must stay
		return failure.Message
	}
	if err == nil {
		return ""
	}
	return err.Error()
}
