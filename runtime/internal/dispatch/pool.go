package dispatch

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/Masterminds/semver/v3"

	"github.com/meshlite/meshlite/tool"
)

// A standing is how one member measures up for one call.
type standing struct {
	member *mount
	// unfit says why the selector rules the member out, or is "".
	unfit string
	// rank is compared in order, and the lowest wins; criteria says what each place means.
	rank [len(criteria)]int64
}

var criteria = [...]string{
	"it has failed this call already",
	"it is not ready",
	"it is set aside after a failure",
	"it has fewer of the preferred tags",
	"it is local, and running all that its concurrency allows",
	"the local member has room",
	"it has more calls in flight",
	"it is more hops away",
}

func score(bad bool) int64 {
	if bad {
		return 1
	}
	return 0
}

// stand measures one member. versions is the selector's range, or nil.
func stand(m *mount, tags []string, versions *semver.Constraints, tried []*backend, now time.Time) standing {
	s := standing{member: m}
	var missed int64
	for _, tag := range tags {
		has := slices.Contains(m.Settings.Tags, strings.TrimLeft(tag, "+-"))
		switch {
		case strings.HasPrefix(tag, "+"):
			missed += score(!has)
		case strings.HasPrefix(tag, "-") && has:
			s.unfit = fmt.Sprintf("it has the excluded tag %q", tag[1:])
		case !strings.HasPrefix(tag, "-") && !has:
			s.unfit = fmt.Sprintf("it lacks the tag %q", tag)
		}
	}
	if versions != nil {
		if version, err := semver.NewVersion(m.Settings.Version); err != nil || !versions.Check(version) {
			s.unfit = fmt.Sprintf("its version %q is not in the range %s", m.Settings.Version, versions)
		}
	}
	load := m.calls.Load()
	full := m.turns != nil && load >= int64(cap(m.turns))
	s.rank = [...]int64{score(slices.Contains(tried, m.backend)), score(!m.Ready), score(m.aside(now)), missed, score(full), score(m.remote), load, int64(m.hops)}
	return s
}

func versionRange(selector tool.Selector) (*semver.Constraints, error) {
	if selector.Version == "" {
		return nil, nil
	}
	versions, err := semver.NewConstraint(selector.Version)
	if err != nil {
		return nil, tool.Errorf(tool.Invalid, tool.NotRun, "%.100q is not a range of semantic versions, such as \"^1.2\"", selector.Version)
	}
	return versions, nil
}

// pick returns the best member for a call. Equals take turns by chance.
func pick(members []*mount, selector tool.Selector, tried []*backend) (*mount, error) {
	if len(members) == 1 && selector.Tags == nil && selector.Version == "" {
		return members[0], nil
	}
	versions, err := versionRange(selector)
	if err != nil {
		return nil, err
	}
	var best standing
	var reasons []string
	now, offset := time.Now(), rand.N(len(members))
	for i := range members {
		s := stand(members[(i+offset)%len(members)], selector.Tags, versions, tried, now)
		if s.unfit != "" {
			reasons = append(reasons, s.member.Node+": "+s.unfit)
		} else if best.member == nil || slices.Compare(s.rank[:], best.rank[:]) < 0 {
			best = s
		}
	}
	if best.member == nil {
		slices.Sort(reasons)
		return nil, tool.Errorf(tool.Unavailable, tool.NotRun, "no source fits the selector (%s)", strings.Join(reasons[:min(len(reasons), 5)], "; "))
	}
	return best.member, nil
}

// A Candidate is a source that could serve an address, and how it would fare now.
type Candidate struct {
	Node, Source string
	Tags         []string
	Version      string
	Hops         int
	InFlight     int
	Chosen       bool
	Reason       string
}

// Explain returns the candidates for a call, the best first.
func (d *Dispatcher) Explain(ctx context.Context, call *tool.Call) ([]Candidate, error) {
	r, err := newRequest(call)
	if err != nil {
		return nil, err
	}
	t, err := d.resolve(&flight{parent: ctx, request: r}, call)
	if err != nil {
		return nil, err
	}
	if !d.Allows(&call.Caller, t.address) {
		return nil, r.notFound()
	}
	versions, err := versionRange(call.Select)
	if err != nil {
		return nil, err
	}
	var standings []standing
	for _, m := range t.candidates() {
		standings = append(standings, stand(m, call.Select.Tags, versions, nil, time.Now()))
	}
	slices.SortStableFunc(standings, func(a, b standing) int {
		return cmp.Or(compareBool(a.unfit != "", b.unfit != ""), slices.Compare(a.rank[:], b.rank[:]))
	})
	candidates := make([]Candidate, len(standings))
	for i, s := range standings {
		m := s.member
		candidates[i] = Candidate{m.Node, m.Source, m.Settings.Tags, m.Settings.Version, m.hops, int(m.calls.Load()), i == 0 && s.unfit == "", s.against(standings[0])}
	}
	return candidates, nil
}

// against says why a member lost to the winner, or why it is the winner.
func (s standing) against(winner standing) string {
	switch {
	case s.unfit != "":
		return s.unfit
	case s.member == winner.member && !s.member.Ready:
		return "it fits, and no member that fits is ready"
	case s.member == winner.member && !s.member.remote:
		return "it is local, and no other member ranks above it"
	case s.member == winner.member:
		return "it is the least loaded of the healthy members that fit best"
	}
	for i, why := range criteria {
		if s.rank[i] > winner.rank[i] {
			return why
		}
	}
	return "it is as good as the chosen one, and they take turns"
}
