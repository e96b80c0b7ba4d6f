package credentials

// This file keeps the tools that the server is known to have, in which the journal looks for changes.
// The published ones will not do, since an identity's lists are dropped at each reload, new login or new secret.

import (
	"cmp"
	"maps"
	"slices"

	"github.com/meshlite/meshlite/tool"
)

// maxKnownTools is the number past which the tools of absent identities are forgotten.
const maxKnownTools = 4096

// knownTools has the tools that the server has listed, and has not been seen to withdraw. It never changes.
type knownTools map[string]knownTool

type knownTool struct {
	item tool.Item
	// listedFor is the last identity that was given the tool, or zero if it is only remembered.
	listedFor Owner
}

// Succeed gives a source that has not been run what is known to the one that it replaces.
func (s *Source) Succeed(predecessor *Source) { s.lists.known.Store(predecessor.lists.known.Load()) }

// KnownTools returns the published tools, and those whose identities have only gone away. It is nil
// while nothing is known of them.
func (s *Source) KnownTools() *tool.Catalogue {
	known := s.lists.known.Load()
	if known == nil {
		return nil
	}
	catalogue := &tool.Catalogue{}
	for _, name := range slices.Sorted(maps.Keys(*known)) {
		catalogue.Tools = append(catalogue.Tools, (*known)[name].item)
	}
	return catalogue
}

// knowRemembered begins with the remembered tools, unless more is known.
func (l *listSet) knowRemembered() {
	known := knownTools{}
	for _, item := range l.remembered.Tools {
		known[item.Name] = knownTool{item: item}
	}
	if len(known) > 0 {
		l.known.CompareAndSwap(nil, &known)
	}
}

// learnLocked takes what has been listed for an owner, and the union that is about to be published.
func (l *listSet) learnLocked(owner Owner, listed *index, merged *tool.Catalogue) {
	earlier := *cmp.Or(l.known.Load(), &knownTools{})
	known := knownTools{}
	for name, entry := range earlier {
		isOfAbsentOwner := entry.listedFor != owner && l.published.definitions[itemKey{tool.Tools, name}] == nil
		if isOfAbsentOwner && len(earlier) <= maxKnownTools {
			known[name] = entry
		}
	}
	for _, item := range merged.Tools {
		entry := knownTool{item: item, listedFor: owner}
		if listed.definitions[itemKey{tool.Tools, item.Name}] == nil {
			entry.listedFor = earlier[item.Name].listedFor
		}
		known[item.Name] = entry
	}
	delete(known, LoginTool)
	l.known.Store(&known)
}
