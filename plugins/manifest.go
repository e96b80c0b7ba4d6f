package plugins

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/meshlite/meshlite/tool"
)

// Needs are the grants and settings that a module declares, or that its imports imply.
// A "*" stands for hosts, tools or secrets that it does not name.
type Needs struct {
	State   bool     `json:"state,omitempty"`
	Hosts   []string `json:"hosts,omitempty"`
	Paths   []string `json:"paths,omitempty"`
	Tools   []string `json:"tools,omitempty"`
	Config  []string `json:"config,omitempty"`
	Secrets []string `json:"secrets,omitempty"`
}

// fill adds what is implied, where n says nothing more exact.
func (n *Needs) fill(implied Needs) {
	n.State = n.State || implied.State
	for declared, vague := range map[*[]string][]string{&n.Hosts: implied.Hosts, &n.Tools: implied.Tools, &n.Secrets: implied.Secrets} {
		if len(*declared) == 0 {
			*declared = slices.Clone(vague)
		}
	}
}

// A manifest is a guest's description of itself, in the ABI's JSON form.
type manifest struct {
	Tools        []json.RawMessage `json:"tools"`
	Prompts      []json.RawMessage `json:"prompts"`
	Resources    []json.RawMessage `json:"resources"`
	Templates    []json.RawMessage `json:"resourceTemplates"`
	Completes    bool              `json:"completes"`
	Instructions string            `json:"instructions"`
	Needs        Needs             `json:"needs"`
}

// maxValues bounds the values in a manifest, each of which can take 50 times its size to decode.
const maxValues = 1 << 21

func parseManifest(data []byte) (*manifest, error) {
	if bytes.Count(data, []byte(",")) > maxValues {
		return nil, tool.Errorf(tool.TooLarge, tool.Unknown, "the plugin's manifest has more than %d commas", maxValues)
	}
	var m manifest
	if err := json.Unmarshal(data, &m); err != nil {
		return nil, abuse("gave a bad manifest: %w", err)
	}
	return &m, nil
}

// catalogue withholds what has no name, and notes it.
func (m *manifest) catalogue() *tool.Catalogue {
	c := &tool.Catalogue{Instructions: m.Instructions, Completes: m.Completes}
	items := func(list, key string, definitions []json.RawMessage) (items []tool.Item) {
		for _, definition := range definitions {
			var members map[string]json.RawMessage
			var name string
			if json.Unmarshal(definition, &members) == nil && json.Unmarshal(members[key], &name) == nil && name != "" {
				items = append(items, tool.Item{Name: name, JSON: definition})
			}
		}
		if nameless := len(definitions) - len(items); nameless > 0 {
			c.Notes = append(c.Notes, fmt.Sprintf("%d of the module's %s have no %s, and are withheld", nameless, list, key))
		}
		return items
	}
	c.Tools = items("tools", "name", m.Tools)
	c.Prompts = items("prompts", "name", m.Prompts)
	c.Resources = items("resources", "uri", m.Resources)
	c.Templates = items("resource templates", "uriTemplate", m.Templates)
	return c
}
