package mesh

import (
	"context"
	"time"

	"github.com/meshlite/meshlite/tool"
)

// Join enrols this node with the one that made an invite, and waits until that node's tools can
// be called.
func (m *Mesh) Join(ctx context.Context, text string) (Peer, error) {
	inv, err := parseInvite(text)
	if err != nil {
		return Peer{}, err
	}
	if err := m.join(ctx, inv); err != nil {
		return Peer{}, err
	}
	// This node is enrolled even if the wait runs out. The peer's state then says what is wrong.
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	var status Peer
	m.await(ctx, func() bool {
		status = m.describeLocked(inv.inviter.Name)
		return status.State == Linked
	})
	return status, nil
}

// join makes one attempt to use an invite, and keeps the link that it opens.
func (m *Mesh) join(ctx context.Context, inv invite) error {
	if m.cfg.Dispatcher.Draining() {
		return tool.Errorf(tool.Unavailable, tool.NotRun, "the node is stopping")
	}
	if inv.inviter.Key == m.self.Key {
		return tool.Errorf(tool.Invalid, tool.NotRun, "this node made that invite: use it on the node that is to join")
	}
	m.mu.Lock()
	nameErr := m.checkNameLocked(inv.inviter)
	m.mu.Unlock()
	if nameErr != nil {
		return nameErr
	}
	link, err := m.dial(ctx, inv.inviter, inv.target, &inv.secret)
	if err != nil {
		return err
	}
	record := func() error { return m.store.recordJoin(ctx, inv, time.Now()) }
	attach := func() {
		m.observe(PeerJoined, inv.inviter.Name, "key "+inv.inviter.Key.String()+", whose invite this node used")
		m.attachLocked(inv.inviter, link)
	}
	err = m.updatePeers(ctx, record, attach)
	if err != nil {
		link.Close()
	}
	return err
}

// A configuredJoin is an invite in [Policy.Join], and how the attempts to use it have gone.
type configuredJoin struct {
	invite invite
	cancel context.CancelFunc
	// These are guarded by Mesh.mu.
	done    bool
	err     error
	triedAt time.Time
}

// setJoinsLocked starts trying each invite that is new, and stops trying those that are no
// longer listed.
func (m *Mesh) setJoinsLocked(invites []string) {
	old := m.joins
	m.joins = map[string]*configuredJoin{}
	for _, text := range invites {
		inv, err := parseInvite(text)
		id := inv.secret.id()
		if err != nil || m.joins[id] != nil {
			continue
		}
		if j := old[id]; j != nil {
			m.joins[id] = j
			delete(old, id)
			continue
		}
		ctx, cancel := context.WithCancel(m.ctx)
		j := &configuredJoin{invite: inv, cancel: cancel}
		m.joins[id] = j
		m.goLocked(func() { m.retryJoin(ctx, j) })
	}
	for _, j := range old {
		j.cancel()
	}
}

// retryJoin tries an invite until it has been used, now or before a restart, or until ctx ends.
func (m *Mesh) retryJoin(ctx context.Context, j *configuredJoin) {
	defer j.cancel()
	delays := m.newBackoff()
	for {
		joined, err := m.store.hasJoined(ctx, j.invite)
		if err == nil && !joined {
			m.awaitRelay(ctx, j.invite.target)
			err = m.join(ctx, j.invite)
		}
		if ctx.Err() != nil {
			return
		}
		m.mu.Lock()
		if isNewFailure(j.err, err) {
			m.cfg.Log.Warn("cannot join a peer; trying again", "peer", j.invite.inviter.Name, "error", err)
		}
		j.done = err == nil
		j.err = err
		j.triedAt = time.Now()
		m.broadcastLocked()
		m.mu.Unlock()
		if err == nil {
			return
		}
		if !delays.wait(ctx, err) {
			return
		}
	}
}

// isNewFailure reports whether err is of another kind than the last failure, and so is worth logging.
func isNewFailure(last, err error) bool {
	return err != nil && (last == nil || tool.CodeOf(last) != tool.CodeOf(err))
}
