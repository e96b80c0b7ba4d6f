package frame

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/meshlite/meshlite/tool"
)

// The bits of tagFlags in a request.
const (
	flagProgress = 1 << iota // the caller wants progress
	flagEvents               // the caller takes notices and questions
	flagLocked               // an outer call holds a plugin's lock
	flagDetached             // the call is the work of a task
)

const (
	// maxTimeoutMicros leaves room to round a timeout up without overflowing a Duration.
	maxTimeoutMicros = math.MaxInt64 / 2000

	// maxCount leaves room to add one to a count without overflowing an int on any platform.
	maxCount = math.MaxInt32 - 1

	// maxPrincipalName bounds the identity and the tenant that a peer names, which end up in keys and records.
	maxPrincipalName = 512
)

func flagIf(set bool, flag uint64) uint64 {
	if set {
		return flag
	}
	return 0
}

// AppendRequest appends the fields of a call that has the given time left, where zero means
// no limit. The call's arguments are not among them, as they are the frame's body.
func AppendRequest(fields Fields, call *tool.Call, timeLeft time.Duration) Fields {
	flags := flagIf(call.WantProgress, flagProgress) |
		flagIf(call.Back != nil, flagEvents) |
		flagIf(call.Route.Locked, flagLocked) |
		flagIf(call.Route.Detached, flagDetached)
	microsRoundedUp := (timeLeft + time.Microsecond - 1) / time.Microsecond
	var principal tool.Principal
	if call.Caller.OnBehalfOf != nil {
		principal = *call.Caller.OnBehalfOf
	}
	return fields.
		WithText(TagMethod, string(call.Method)).
		WithText(tagName, call.Name).
		WithNumber(tagRef, uint64(call.Ref)).
		WithBytes(tagMeta, call.Meta).
		WithBytes(tagRest, call.Rest).
		WithBytes(tagInputResponses, call.InputResponses).
		WithText(tagRequestState, call.RequestState).
		WithNumber(tagFlags, flags).
		WithNumber(tagTimeout, uint64(microsRoundedUp)).
		WithText(tagIdempotencyKey, call.IdempotencyKey).
		WithText(tagOwner, call.Caller.Owner()).
		WithText(tagClient, call.Caller.Client).
		WithBytes(tagCapabilities, call.Caller.Capabilities).
		WithBytes(tagInfo, call.Caller.Info).
		WithText(tagLogLevel, call.Caller.LogLevel).
		WithBytes(tagHeaders, encodeHeaders(call.Caller.Headers)).
		WithBytes(tagSelectTags, encodeItems(call.Select.Tags)).
		WithText(tagSelectVersion, call.Select.Version).
		WithText(tagTraceParent, call.Trace.Parent).
		WithText(tagTraceState, call.Trace.State).
		WithText(tagBaggage, call.Trace.Baggage).
		WithText(tagNode, call.Route.Node).
		WithText(tagSource, call.Route.Source).
		WithNumber(tagHops, uint64(call.Route.Hops)).
		WithNumber(tagDepth, uint64(call.Route.Depth)).
		WithNumber(tagRootsVersion, uint64(call.Caller.RootsVersion)).
		WithText(tagPrincipal, string(principal.Identity)).
		WithBytes(tagPrincipalGroups, encodeItems(principal.Groups)).
		WithText(tagPrincipalTenant, principal.Tenant)
}

func encodeItems(items []string) []byte {
	var out []byte
	for _, item := range items {
		out = appendItem(out, item)
	}
	return out
}

func encodeHeaders(headers map[string][]string) []byte {
	if len(headers) == 0 {
		return nil
	}
	var out []byte
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		for _, value := range headers[name] {
			out = appendItem(out, name)
			out = appendItem(out, value)
		}
	}
	return out
}

func parseHeaders(data []byte) (map[string][]string, error) {
	items, err := parseItems(data)
	if err != nil || len(items) == 0 {
		return nil, err
	}
	if len(items)%2 != 0 {
		return nil, errMalformed
	}
	headers := map[string][]string{}
	for pair := range slices.Chunk(items, 2) {
		name, value := pair[0], pair[1]
		headers[name] = append(headers[name], value)
	}
	return headers, nil
}

// A RequestParser decodes the requests of one stream. Most of a request's strings equal
// those of the one before, so it keeps them and need not allocate them again.
type RequestParser struct {
	// Identity is the caller's identity in every call.
	Identity tool.Identity

	// Scope is put before the owner and the client that the peer names, so that a peer
	// cannot pose as another peer's callers.
	Scope string

	// MayActFor reports whether the peer is believed when it says whom a call is made for.
	// Nil believes nothing.
	MayActFor func(tool.Principal) bool

	previous          [tagCount]string
	previousPrincipal *tool.Principal
}

// Parse fills in call, which then shares the frame's memory. It reports whether the caller
// takes notices and questions.
func (p *RequestParser) Parse(f Frame, call *tool.Call) (takesEvents bool, err error) {
	var values Values
	if err := values.Parse(f.Fields); err != nil {
		return false, err
	}
	text := func(tag Tag) string { return p.intern(tag, "", values[tag]) }
	count := func(tag Tag) int { return int(min(values.Number(tag), maxCount)) }
	flags := values.Number(tagFlags)
	*call = tool.Call{
		Method:         tool.Method(text(TagMethod)),
		Name:           text(tagName),
		Ref:            tool.Kind(min(values.Number(tagRef), uint64(tool.Templates))),
		Arguments:      f.Body,
		Meta:           values[tagMeta],
		Rest:           values[tagRest],
		InputResponses: values[tagInputResponses],
		RequestState:   text(tagRequestState),
		WantProgress:   flags&flagProgress != 0,
		Timeout:        time.Duration(min(values.Number(tagTimeout), maxTimeoutMicros)) * time.Microsecond,
		IdempotencyKey: text(tagIdempotencyKey),
		Caller: tool.Caller{
			Identity:     p.Identity,
			Origin:       p.intern(tagOwner, p.Scope, values[tagOwner]),
			Capabilities: values[tagCapabilities],
			Info:         values[tagInfo],
			RootsVersion: count(tagRootsVersion),
			LogLevel:     text(tagLogLevel),
		},
		Select: tool.Selector{Version: text(tagSelectVersion)},
		Trace: tool.Trace{
			Parent:  text(tagTraceParent),
			State:   text(tagTraceState),
			Baggage: text(tagBaggage),
		},
		Route: tool.Route{
			Node:     text(tagNode),
			Source:   text(tagSource),
			Hops:     count(tagHops) + 1,
			Depth:    count(tagDepth),
			Locked:   flags&flagLocked != 0,
			Detached: flags&flagDetached != 0,
		},
	}
	if values[tagClient] != nil {
		call.Caller.Client = p.intern(tagClient, p.Scope, values[tagClient])
	}
	call.Caller.OnBehalfOf = p.principal(&values)
	call.Select.Tags, err = parseItems(values[tagSelectTags])
	if err != nil {
		return false, err
	}
	call.Caller.Headers, err = parseHeaders(values[tagHeaders])
	if err != nil {
		return false, err
	}
	return flags&flagEvents != 0, nil
}

// principal returns whom a request says that it is made for, or nil if that is not believed.
func (p *RequestParser) principal(values *Values) *tool.Principal {
	if p.MayActFor == nil || values[tagPrincipal] == nil || len(values[tagPrincipal]) > maxPrincipalName {
		return nil
	}
	groups, err := parseItems(values[tagPrincipalGroups])
	if err != nil || len(values[tagPrincipalTenant]) > maxPrincipalName {
		return nil // A user with too many groups must not end a link that others share.
	}
	claimed := tool.Principal{
		Identity: tool.Identity(p.intern(tagPrincipal, "", values[tagPrincipal])),
		Groups:   groups,
		Tenant:   p.intern(tagPrincipalTenant, "", values[tagPrincipalTenant]),
	}
	if !p.MayActFor(claimed) {
		return nil
	}
	last := p.previousPrincipal
	if last == nil || last.Identity != claimed.Identity || last.Tenant != claimed.Tenant || !slices.Equal(last.Groups, groups) {
		p.previousPrincipal = new(claimed)
	}
	return p.previousPrincipal
}

// intern returns prefix and value as one string, which is the tag's previous string if
// they are equal. A tag must always be given the same prefix.
func (p *RequestParser) intern(tag Tag, prefix string, value []byte) string {
	const maxKept = 256
	if len(value) == 0 {
		return prefix
	}
	previous := p.previous[tag]
	if len(previous) >= len(prefix) && previous[len(prefix):] == string(value) {
		return previous
	}
	text := prefix + string(value)
	if len(value) <= maxKept {
		p.previous[tag] = text
	}
	return text
}
