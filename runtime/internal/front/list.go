package front

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/runtime/internal/wire"
	"github.com/meshlite/meshlite/tool"
)

// A cursor is cursorPrefix and the index of the page's first item.
const cursorPrefix = "from-"

// listKindOf returns the kind of list that a method asks for, if it asks for one.
func listKindOf(method tool.Method) (tool.Kind, bool) {
	for _, kind := range wire.Kinds() {
		if wire.ListOf(kind).Method == method {
			return kind, true
		}
	}
	return 0, false
}

// list serves a whole list as one page, since some clients never follow a cursor.
// Only a list that would not fit in a message gets more pages.
func (req *inboundRequest) list(ctx context.Context) (json.RawMessage, error) {
	from, ok := readCursor(rawjson.Get(req.Params, "cursor"))
	if !ok {
		return nil, invalidParams("the cursor is not one that this server gave out")
	}
	kind, _ := listKindOf(req.Method)
	req.view.AwaitListingFor(ctx, &req.call.Caller)
	all := req.view.Definitions(&req.call.Caller, kind)
	rest := all[min(from, len(all)):]
	room := int(req.server.cfg.Limits.Message) / 8 * 7 // an eighth is left for the envelope and for edits
	count, size := fitPage(rest, room)

	form := pageForm{kind: kind, modern: req.modern(), private: req.cachePrivately() || req.view.HasPrivateLists()}
	if count < len(rest) {
		form.next = from + count
	}
	if size <= smallBody {
		return encodePage(form, rest[:count], size), nil
	}
	req.page = req.server.pages.get(form, rest[:count], size)
	return req.page.json, nil
}

// encodePage returns the result that lists definitions, which have size bytes.
func encodePage(form pageForm, definitions []json.RawMessage, size int) json.RawMessage {
	page := make([]byte, 0, size+128)
	page = append(page, '{')
	page = rawjson.AppendString(page, wire.ListOf(form.kind).Member)
	page = append(page, ":["...)
	schemas := schemasByID{}
	for i, definition := range definitions {
		if i > 0 {
			page = append(page, ',')
		}
		switch {
		case form.kind != tool.Tools:
		case form.modern:
			definition = schemas.withoutTakenID(definition)
		default:
			definition = legacyTool(definition)
		}
		page = append(page, definition...)
	}
	result := rawjson.Object(append(page, ']'))
	if form.next > 0 {
		result.AddString("nextCursor", cursorPrefix+strconv.Itoa(form.next))
	}
	if form.modern {
		addCaching(&result, form.private)
	}
	return result.Bytes()
}

// readCursor returns the index that a page starts at. An absent, null or empty cursor means 0.
func readCursor(value []byte) (from int, ok bool) {
	if value == nil || isNull(value) || string(value) == `""` {
		return 0, true
	}
	cursor, _ := rawjson.String(value)
	number, hasPrefix := strings.CutPrefix(cursor, cursorPrefix)
	from, err := strconv.Atoi(number)
	return from, hasPrefix && err == nil && from > 0
}

// fitPage returns how many of the definitions fit in room, but at least one, and their size.
func fitPage(definitions []json.RawMessage, room int) (count, size int) {
	for _, definition := range definitions {
		if count > 0 && size+len(definition) > room {
			break
		}
		count++
		size += len(definition) + len(",")
	}
	return count, size
}

// addCaching marks a result as stale at once: sources come and go at any time.
func addCaching(result *rawjson.Object, private bool) {
	result.Add("ttlMs", []byte("0"))
	if private {
		result.AddString("cacheScope", "private")
	} else {
		result.AddString("cacheScope", "public")
	}
}

// schemasByID has the first outputSchema of a page that has each $id.
type schemasByID map[string][]byte

// withoutTakenID returns a tool's definition, less an $id that another outputSchema has. The
// TypeScript SDK 2.x would check this tool's results against that schema.
func (s schemasByID) withoutTakenID(definition []byte) []byte {
	if !bytes.Contains(definition, []byte(`"$id"`)) {
		return definition
	}
	schema := rawjson.Get(definition, "outputSchema")
	id := strings.TrimRight(rawjson.GetString(schema, "$id"), "#/")
	first, taken := s[id]
	switch {
	case id == "":
	case !taken:
		s[id] = schema
	case !bytes.Equal(first, schema):
		return rawjson.Set(definition, "outputSchema", rawjson.Delete(schema, "$id"))
	}
	return definition
}

// legacyTool removes from a definition what makes the TypeScript SDK 1.x reject a whole list.
func legacyTool(definition []byte) []byte {
	tidied := definition
	_ = rawjson.Members(definition, anyDepth, func(key string, schema []byte) { // definitions are valid
		switch {
		case key != "inputSchema" && key != "outputSchema":
		case key == "outputSchema" && rawjson.GetString(schema, "type") != "object":
			tidied = rawjson.Delete(tidied, key)
		default:
			if edited := legacySchema(key, schema); !bytes.Equal(edited, schema) {
				tidied = rawjson.Set(tidied, key, edited)
			}
		}
	})
	return tidied
}

// legacySchema is legacyTool for the schema under one key of a definition.
func legacySchema(key string, schema []byte) []byte {
	// The SDK keeps compiled schemas by their $id, and would check one tool's results against
	// another's schema. No $ref needs the $id, since definitions have been repaired.
	if key == "outputSchema" && rawjson.Get(schema, "$id") != nil {
		schema = rawjson.Delete(schema, "$id")
	}
	if spelled := spellOutBooleans(schema); spelled != nil {
		return spelled
	}
	return schema
}

// spellOutBooleans replaces the properties whose schema is true or false by objects that
// mean the same. It returns nil if there are none.
func spellOutBooleans(schema []byte) []byte {
	properties := rawjson.Get(schema, "properties")
	found := false
	_ = rawjson.Members(properties, anyDepth, func(_ string, value []byte) {
		if !isObject(value) {
			found = true
		}
	})
	if !found {
		return nil
	}
	var spelled rawjson.Object
	_ = rawjson.Members(properties, anyDepth, func(name string, value []byte) {
		switch string(value) {
		case "true":
			value = []byte(`{}`)
		case "false":
			value = []byte(`{"not":{}}`)
		}
		spelled.Add(name, value)
	})
	return rawjson.Set(schema, "properties", spelled.Bytes())
}

// listDigests remembers the state of each list as a client last had the chance to see it.
type listDigests struct {
	mu      sync.Mutex
	digests [4]uint64 // by tool.Kind
}

// update records the lists as they are, and returns the notifications for those that have changed.
func (d *listDigests) update(view View, caller *tool.Caller, kinds []tool.Kind) (methods []tool.Method) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, kind := range kinds {
		if digest := view.Digest(caller, kind); digest != d.digests[kind] {
			d.digests[kind] = digest
			methods = append(methods, wire.ListOf(kind).Changed)
		}
	}
	return slices.Compact(methods) // resources and templates share one
}

// notifyListChanges tells the client of each change to its lists, until ctx ends or the server drains.
func (c client) notifyListChanges(ctx context.Context, seen *listDigests, kinds []tool.Kind, params json.RawMessage) {
	caller := c.caller()
	for {
		changed := c.view.Changed()
		for _, method := range seen.update(c.view, &caller, kinds) {
			notification := wire.AppendNotification(nil, method, params)
			if err := c.out.send(ctx, notification); err != nil {
				return
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		case <-c.server.draining.Done():
			return
		}
	}
}

func allKinds() []tool.Kind {
	kinds := wire.Kinds()
	return kinds[:]
}
