package mesh

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// aliceTable is alice's table, with the steps that tests take on it.
type aliceTable struct {
	*table
	t *testing.T
}

func tableWith(t *testing.T, neighbours ...persona) aliceTable {
	a := aliceTable{newTable(alice.identity, 4), t}
	for _, n := range neighbours {
		a.setLive(a.addFeed(n.identity, false), true)
	}
	return a
}

// hear announces a route from the first of the nodes, by way of the rest.
func (a aliceTable) hear(nodes ...persona) {
	a.set(a.feeds[nodes[len(nodes)-1].Name], nodes[0].Name, routeAlong(nil, append(nodes, alice)...))
}

func (a aliceTable) expect(name, want string) {
	a.t.Helper()
	a.settle(func(string, choice) {})
	var names []string
	if c := a.lookup(name); c.route != nil {
		for _, h := range c.path {
			names = append(names, h.Name)
		}
		if !c.live {
			names = append(names, "(waiting)")
		}
	}
	if got := strings.Join(names, " "); got != want {
		a.t.Errorf("the route from %s is %q, want %q", name, got, want)
	}
}

var erin, frank = newPersona("erin"), newPersona("frank")

func TestShortestLiveRouteWins(t *testing.T) {
	a := tableWith(t, bob, carol)
	a.hear(erin, dave, bob)
	a.expect("erin", "erin dave bob")
	a.hear(erin, carol)
	a.expect("erin", "erin carol")
	a.setLive(a.feeds["carol"], false)
	a.expect("erin", "erin dave bob")
	a.set(a.feeds["bob"], "erin", &route{path: routeAlong(nil, erin, dave, bob, alice).path, waiting: true})
	a.expect("erin", "erin carol (waiting)")
	a.withdrawAll(a.feeds["carol"])
	a.expect("erin", "erin dave bob (waiting)")
	a.removeFeed(a.feeds["bob"])
	a.expect("erin", "")
	if len(a.nodes) != 0 {
		t.Errorf("the table still has %d entries", len(a.nodes))
	}
}

func TestRoutesThatAreNotUsed(t *testing.T) {
	for name, nodes := range map[string][]persona{
		"our name":                  {mallory.posing("alice"), bob},
		"our key":                   {alice.posing("zed"), bob},
		"a path through us":         {dave, alice, bob},
		"a peer's name":             {mallory.posing("carol"), bob},
		"a peer's key":              {carol.posing("zed"), bob},
		"a peer's name on the path": {dave, mallory.posing("carol"), bob},
		"too many hops":             {dave, erin, frank, mallory, bob},
	} {
		t.Run(name, func(t *testing.T) {
			a := tableWith(t, bob, carol)
			a.hear(nodes...)
			a.expect(nodes[0].Name, "")
		})
	}
}

func TestANameStaysWithItsKey(t *testing.T) {
	a := tableWith(t, bob, carol)
	a.hear(erin, dave, bob)
	a.expect("erin", "erin dave bob")
	a.hear(mallory.posing("erin"), carol)
	a.expect("erin", "erin dave bob")
	a.set(a.feeds["bob"], "erin", nil)
	a.expect("erin", "")

	// The neighbour that introduced the name may vouch for a new key, and an operator may free it.
	a.hear(frank.posing("erin"), bob)
	a.expect("erin", "erin bob")
	a.set(a.feeds["bob"], "erin", nil)
	a.expect("erin", "")
	if !a.release("erin") {
		t.Error("the name was not bound")
	}
	a.expect("erin", "erin carol")

	// An enrolment beats all of that.
	a.addFeed(erin.identity, false)
	a.expect("erin", "")
}

func TestDepartedNamesAreBounded(t *testing.T) {
	a := tableWith(t, bob)
	for i := range 3 * maxDeparted {
		name := fmt.Sprint("ghost", i)
		a.set(a.feeds["bob"], name, &route{path: []hop{{identity: identity{name, mallory.Key}}, {identity: bob.identity}}})
		a.expect(name, name+" bob")
		a.set(a.feeds["bob"], name, nil)
		a.expect(name, "")
	}
	if len(a.nodes) != maxDeparted {
		t.Errorf("the table has %d entries, want %d", len(a.nodes), maxDeparted)
	}
}

// passBy has a node come and go behind bob.
func (a aliceTable) passBy(name string) {
	a.set(a.feeds["bob"], name, &route{path: []hop{{identity: identity{name, dave.Key}}, {identity: bob.identity}}})
	a.expect(name, name+" bob")
	a.set(a.feeds["bob"], name, nil)
	a.expect(name, "")
}

func TestANameStaysBoundHoweverOftenItsNodeLeaves(t *testing.T) {
	a := tableWith(t, bob, carol)
	for range maxDeparted + 1 {
		a.passBy("dave")
	}
	a.hear(mallory.posing("dave"), carol)
	a.expect("dave", "")
}

func TestANameThatIsCrowdedOutGoesToTheNodeThatWaitsForIt(t *testing.T) {
	a := tableWith(t, bob, carol)
	for i := range maxDeparted + 64 {
		a.passBy(fmt.Sprint("ghost", i))
		if name := fmt.Sprint("ghost", i); i < 64 {
			a.hear(mallory.posing(name), carol)
		} else if name = fmt.Sprint("ghost", i-maxDeparted); i >= maxDeparted && a.lookup(name).route == nil {
			t.Fatalf("%s is free, but has no route", name)
		}
	}
}

func TestNoRouteCrossesOrAvoidsAPrivateLink(t *testing.T) {
	a := tableWith(t, bob)
	a.setLive(a.addFeed(carol.identity, true), true)
	a.hear(carol, bob)
	a.expect("carol", "")
	a.hear(carol)
	a.hear(dave, carol)
	a.expect("dave", "")
	a.setLive(a.feeds["carol"], false)
	a.expect("carol", "carol (waiting)")
	if passed := a.transit(); len(passed) != 0 {
		t.Errorf("a private peer is passed on: %+v", passed[0].path)
	}
}

// Relays on a random graph trade routes in a random order, as links come and go. When nothing
// more changes, each must have a shortest route to every node in reach, and none to the rest.
func TestRandomGraphsConverge(t *testing.T) {
	const size, maxHops = 9, 5
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		tables := make([]*table, size)
		for i := range tables {
			tables[i] = newTable(identity{fmt.Sprint(i), key{byte(i)}}, maxHops)
		}
		for range 30 {
			if a, b := tables[random.IntN(size)], tables[random.IntN(size)]; a != b {
				toggleLink(a, b)
				toggleLink(b, a)
			}
			for calm := 0; calm < 2; calm++ {
				for _, pair := range random.Perm(size * size) {
					if trade(tables[pair/size], tables[pair%size]) {
						calm = 0
					}
				}
			}
			for _, from := range tables {
				distances := distancesFrom(from, tables)
				for _, to := range tables {
					got, want := 0, distances[to.self.Name]
					if c := from.lookup(to.self.Name); c.route != nil {
						got = len(c.path)
					}
					if want <= maxHops && got != want || want > maxHops && got != 0 {
						t.Fatalf("seed %d: %s reaches %s in %d hops, and the distance is %d", seed, from.self.Name, to.self.Name, got, want)
					}
				}
			}
		}
	}
}

func toggleLink(a, b *table) {
	if f := a.feeds[b.self.Name]; f != nil {
		a.removeFeed(f)
	} else {
		a.setLive(a.addFeed(b.self, false), true)
	}
	a.settle(func(string, choice) {})
}

// trade tells to all that from would announce, and reports whether any of it was news.
func trade(from, to *table) (news bool) {
	f := to.feeds[from.self.Name]
	if f == nil {
		return false
	}
	self := hop{identity: from.self}
	paths := map[string][]hop{from.self.Name: {self}}
	for _, c := range from.transit() {
		paths[c.origin().Name] = append(slices.Clip(c.path), self)
	}
	for name, e := range to.nodes {
		if i := e.index(f); i >= 0 && slices.Equal(e.candidates[i].path, paths[name]) {
			delete(paths, name)
		} else if i >= 0 {
			to.set(f, name, nil)
			news = true
		}
	}
	for name, path := range paths {
		to.set(f, name, &route{path: path})
	}
	to.settle(func(string, choice) {})
	return news || len(paths) > 0
}

func distancesFrom(start *table, tables []*table) map[string]int {
	distances := map[string]int{start.self.Name: 0}
	for queue := []*table{start}; len(queue) > 0; queue = queue[1:] {
		for _, next := range tables {
			if _, seen := distances[next.self.Name]; !seen && queue[0].feeds[next.self.Name] != nil {
				distances[next.self.Name] = distances[queue[0].self.Name] + 1
				queue = append(queue, next)
			}
		}
	}
	return distances
}
