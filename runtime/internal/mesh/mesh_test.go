package mesh

import (
	"crypto/ed25519"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/mux"
	"github.com/meshlite/meshlite/runtime/internal/access"
	"github.com/meshlite/meshlite/tool"
)

func TestRecordedHello(t *testing.T) {
	t.Parallel()
	local := startMesh(t, alice)
	rawJoin(t, local, bob)
	for hello, want := range map[string]string{
		fmt.Sprintf(recordedHello, "bob"):            "", // again, as after a lost answer
		`{"versions":[7,1],"name":"bob","new":true}`: "",
		`{"versions":[2],"name":"bob"}`:              "protocol: only version 1",
		`{"versions":[1],"name":"robert"}`:           `conflict: the key of "bob" now goes by "robert"`,
		`{"versions":[1],"name":"a/b"}`:              "invalid: ",
		`[`:                                          "protocol: ",
	} {
		_, _, err := rawDial(t, local, bob, hello)
		wrongText := err != nil && !strings.Contains(err.Error(), want)
		if (err == nil) != (want == "") || wrongText {
			t.Errorf("%s: got %v, want %q", hello, err, want)
		}
	}
}

func TestAStrangersKeyIsRefused(t *testing.T) {
	t.Parallel()
	local := startMesh(t, alice)
	inviteAndJoin(t, local, startMesh(t, bob))
	for _, name := range []string{"mallory", "bob", "alice"} {
		_, _, err := rawDial(t, local, mallory, fmt.Sprintf(`{"versions":[1],"name":%q}`, name))
		if err == nil || !strings.Contains(err.Error(), "denied: this node's key is not enrolled") {
			t.Errorf("as %s: got %v", name, err)
		}
	}
	expectAnswer(t, local, "bob")
}

func TestAPeerCannotPoseAsAnother(t *testing.T) {
	t.Parallel()
	local := startMesh(t, alice)
	inviteAndJoin(t, local, startMesh(t, bob))
	link := rawJoin(t, local, mallory)
	impostorKit := kitWith(item("who", ""), item("loot", ""))
	announce(link, "bob", routeAlong(impostorKit, dave.renamed("bob"), mallory, alice))
	announce(link, "alice", routeAlong(impostorKit, dave.renamed("alice"), mallory, alice))
	announce(link, "mallory", routeAlong(nil, mallory, alice))
	awaitState(t, local, "mallory", Linked)
	for _, l := range local.cfg.Dispatcher.List(&tool.Caller{Identity: tool.Program}, tool.Tools) {
		if strings.HasSuffix(l.Address, "loot") {
			t.Errorf("%s is listed", l.Address)
		}
	}
	expectAnswer(t, local, "bob")
	expectAnswer(t, local, "alice")
	if p := local.status("bob"); !strings.Contains(p.LastError, "mallory announces a node of this name") {
		t.Errorf("the operator is not told: %+v", p)
	}

	// With the real key in the path, the signature gives it away.
	forged := routeAlong(impostorKit, dave.renamed("carol"), mallory, alice)
	forged.path[0].Key = carol.Key
	announce(link, "carol", forged)
	testkit.Eventually(t, "the link to end", func() bool { return strings.Contains(local.status("mallory").LastError, `"carol" did not sign`) })
	if p := local.status("carol"); p.Name != "" {
		t.Errorf("the forged route is in use: %+v", p)
	}
}

func TestAPeerThatAnnouncesTooMuchHarmsOnlyItself(t *testing.T) {
	t.Parallel()
	small := func(cfg *Config) { cfg.CatalogueLimit = 64 * tool.KiB }
	hub := startMesh(t, alice, relaying, small)
	leaf := startMesh(t, bob, small)
	inviteAndJoin(t, hub, leaf)
	link := rawJoin(t, hub, mallory)

	// This fits the hub, and at first the leaf too. It must make room for carol.
	announce(link, "mallory", routeAlong(kitWith(numberedTools(177)...), mallory, alice))
	awaitState(t, leaf, "mallory", Relayed)
	inviteAndJoin(t, hub, startMesh(t, carol))
	awaitState(t, leaf, "carol", Relayed)
	awaitState(t, leaf, "mallory", Down)
	expectAnswer(t, leaf, "carol")

	announce(link, "dave", routeAlong(kitWith(numberedTools(5000)...), dave, mallory, alice))
	testkit.Eventually(t, "the link to end", func() bool { return strings.Contains(hub.status("mallory").LastError, "mesh.catalogueLimit") })
	expectAnswer(t, leaf, "carol")
	if p := leaf.status("alice"); p.LastError != "" {
		t.Errorf("the leaf's link suffered: %s", p.LastError)
	}
}

func TestABacklogOfBatchesDoesNotOutliveItsLink(t *testing.T) {
	t.Parallel()
	local := startMesh(t, alice)
	link := rawJoin(t, local, mallory)
	must(t, link.Send(slices.Concat(writeMessages(func(w *recordWriter) {
		w.diffRoute("mallory", nil, routeAlong(nil, mallory, alice))
		for range 100_000 { // over half an hour's worth
			w.writeCommit(stateID{1})
		}
	})...)))
	awaitState(t, local, "mallory", Linked)
	link.Close()
	awaitState(t, local, "mallory", Waiting)
}

func TestAFreedNameGoesToTheNodeThatWaitsForIt(t *testing.T) {
	t.Parallel()
	local := startMesh(t, alice)
	first := startMesh(t, bob, relaying)
	second := startMesh(t, carol, relaying)
	old := startMesh(t, dave)
	inviteAndJoin(t, local, first)
	inviteAndJoin(t, local, second)
	inviteAndJoin(t, first, old)
	awaitState(t, local, "dave", Relayed)
	old.Close()
	awaitState(t, local, "dave", Down)

	inviteAndJoin(t, second, startMesh(t, mallory.renamed("dave")))
	testkit.Eventually(t, "the name to clash", func() bool { return strings.Contains(local.status("dave").LastError, "another key") })
	awaitState(t, local, "dave", Down)
	must(t, local.Remove(t.Context(), "dave"))
	if p := local.status("dave"); p.State != Relayed || p.Key != mallory.Key.String() {
		t.Errorf("the peer is %+v", p)
	}
}

func TestReplicasLinkWithoutInvitesAndShareRemovals(t *testing.T) {
	t.Parallel()
	shared := openStore(t)
	sharing := func(cfg *Config) { cfg.Shared = shared }
	a := startMesh(t, alice, sharing)
	b := startMesh(t, bob, sharing)
	outsider := startMesh(t, carol)
	set := []Replica{{Name: "alice", Key: alice.Key.public(), Address: a.Address()}, {Name: "bob", Key: bob.Key.public(), Address: b.Address()}}
	a.SetReplicas(set)
	b.SetReplicas(set)
	awaitState(t, a, "bob", Linked)
	awaitState(t, b, "alice", Linked)
	expectAnswer(t, a, "bob")
	if p := a.status("bob"); !p.Replica || !p.Trusted || p.Enrolled {
		t.Errorf("a replica is described as %+v", p)
	}
	expectError(t, a.Remove(t.Context(), "bob"), tool.Invalid, "is a replica")

	inviteAndJoin(t, a, outsider)
	awaitState(t, b, "carol", Down)
	must(t, b.Remove(t.Context(), "carol"))
	awaitState(t, a, "carol", "")
	testkit.Eventually(t, "the outsider to be refused", func() bool { return strings.Contains(outsider.status("alice").LastError, "was removed") })

	a.SetReplicas(set[:1])
	awaitState(t, a, "bob", "")
}

func TestANameCannotPassForAKey(t *testing.T) {
	t.Parallel()
	bobsKey := bob.Key.String()
	local := startMesh(t, alice, func(cfg *Config) { cfg.Policy.Trust = []string{bobsKey} })
	inviteAndJoin(t, local, startMesh(t, mallory.renamed(bobsKey)))
	awaitState(t, local, bobsKey, Linked)
	if local.status(bobsKey).Trusted {
		t.Error("a node is trusted for taking a trusted key as its name")
	}

	inviteAndJoin(t, local, startMesh(t, bob))
	if !local.status("bob").Trusted {
		t.Error("the key's owner is not trusted")
	}
	must(t, local.Remove(t.Context(), bobsKey))
	if p := local.status("bob"); p.Enrolled {
		t.Errorf("removing its key left %+v", p)
	}
}

func TestAPeerThatComesBackSilentLosesItsRoutesUntilItSpeaks(t *testing.T) {
	t.Parallel()
	local := startMesh(t, alice, func(cfg *Config) { cfg.ResumeWindow = time.Second })
	announce(rawJoin(t, local, bob), "bob", routeAlong(kitWith(item("who", "")), bob, alice))
	awaitState(t, local, "bob", Linked)

	// The new link ends the old one, so it is there when the resume window starts, however slow the machine is.
	link, _, err := rawDial(t, local, bob, fmt.Sprintf(recordedHello, "bob"))
	must(t, err)
	awaitState(t, local, "bob", Down)
	_, err = local.cfg.Dispatcher.Call(t.Context(), &tool.Call{Method: tool.CallTool, Name: "bob/kit/who", Caller: tool.Caller{Identity: tool.Program}})
	expectError(t, err, tool.Unavailable, "has announced nothing")

	// It was asked for changes since the last state, and has none.
	must(t, link.Send(slices.Concat(writeMessages(func(w *recordWriter) { w.writeCommit(stateID{2}) })...)))
	awaitState(t, local, "bob", Linked)
	if p := local.status("bob"); p.Tools != 1 {
		t.Errorf("the peer is %+v", p)
	}
}

func TestARelayPassesOnWhatItDoesNotKnowOfAHeader(t *testing.T) {
	t.Parallel()
	const header = `{"settings":{"new":1},"ready":true,"start":"new","new":[]}`
	hub := startMesh(t, alice, relaying)
	whole := startMesh(t, carol)
	restricted := startMesh(t, dave)
	must(t, hub.cfg.Dispatcher.Rules().SetRules([]access.Rule{{Who: []string{"peer:dave"}, Deny: []string{"bob/kit/tool0"}}}))
	kit := announcedSource{header: header}.withCatalogue(&tool.Catalogue{Tools: numberedTools(2)})
	announce(rawJoin(t, hub, bob), "bob", routeAlong(map[string]*announcedSource{"kit": kit}, bob, alice))
	for leaf, tools := range map[*Mesh]int{whole: 2, restricted: 1} {
		inviteAndJoin(t, hub, leaf)
		awaitState(t, leaf, "bob", Relayed)
		leaf.mu.Lock()
		got := leaf.installed["bob"].sources["kit"]
		leaf.mu.Unlock()
		if got.header != header || !got.ready || got.start != "" || len(got.catalogue.Tools) != tools {
			t.Errorf("%s has %+v", leaf.self.Name, got)
		}
	}
}

func TestAdditionsToTheAnswerAreIgnored(t *testing.T) {
	t.Parallel()
	joiner := startMesh(t, bob)
	endpoint, err := mux.NewEndpoint(mux.Config{Key: alice.private})
	must(t, err)
	for answer, want := range map[string]tool.Code{`{"new":{},"version":1,"name":"alice"}`: "", `{"version":2,"name":"alice"}`: tool.Protocol} {
		near, far := net.Pipe()
		var accepting sync.WaitGroup
		var accepted *mux.Link
		accepting.Go(func() {
			accepted, _ = endpoint.Accept(t.Context(), far, func(_ ed25519.PublicKey, hello []byte) ([]byte, error) {
				if string(hello) != fmt.Sprintf(recordedHello, "bob") {
					t.Errorf("we write %s", hello)
				}
				return []byte(answer), nil
			})
		})
		link, err := joiner.sendHello(t.Context(), near, alice.nodeID, &inviteSecret{1, 2, 3})
		far.Close()
		accepting.Wait()
		for _, l := range []*mux.Link{link, accepted} {
			if l != nil {
				l.Close()
			}
		}
		wrongCode := err != nil && tool.CodeOf(err) != want
		if (err == nil) != (want == "") || wrongCode {
			t.Errorf("%s: got %v", answer, err)
		}
	}
}
