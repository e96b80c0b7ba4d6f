package admin

import (
	"context"

	"github.com/meshlite/meshlite/runtime"
)

// Invite makes an invite.
var Invite = define("invite", func(ctx context.Context, s *session, options runtime.InviteOptions) (string, error) {
	s.awaitLinks(ctx)
	return s.node.Invite(ctx, options)
})

// Join redeems an invite, and gives the node that made it.
var Join = define("join", func(ctx context.Context, s *session, invite string) (runtime.Peer, error) {
	return s.node.Join(ctx, invite)
})

// Peers lists the other nodes.
var Peers = define("peers", func(ctx context.Context, s *session, _ None) ([]runtime.Peer, error) {
	s.awaitLinks(ctx)
	return s.node.Peers(), nil
})

// RemovePeer removes the peer with a name or key.
var RemovePeer = define("peers/remove", func(ctx context.Context, s *session, peer string) (None, error) {
	return None{}, s.node.RemovePeer(ctx, peer)
})

// awaitLinks gives a node that was started for this command a moment to dial its peers.
func (s *session) awaitLinks(ctx context.Context) {
	if s.info.Role == Momentary {
		_ = s.awaitStart(ctx, "") // the operation itself reports an interruption
	}
}
