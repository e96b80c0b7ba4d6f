package quickjs

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"

	"github.com/meshlite/meshlite/internal/rawjson"
)

const (
	// BundleName is the file name that a bundle has in the engine's stack traces.
	BundleName = "bundle.js"
	// OwnSourcePrefix starts the names that meshlite's own files have in a source map.
	OwnSourcePrefix = "meshlite:"

	headerSize    = 8
	customSection = 0
	sectionName   = "meshlite.js.v1"
)

// sectionPrefix is the section's name as WASM encodes it.
var sectionPrefix = append([]byte{byte(len(sectionName))}, sectionName...)

// A Bundle is what a JavaScript module has beside the engine.
type Bundle struct {
	// Server says that the code is a stdio MCP server, and does not use the kit.
	Server bool `json:"server,omitempty"`
	// Code is one ES module with no imports.
	Code      string          `json:"code"`
	SourceMap json.RawMessage `json:"sourceMap,omitempty"`
}

var globalFetch = regexp.MustCompile(`\b(globalThis|global|self)\??\.fetch\b`)

// UsesFetch reports whether the code refers to the global fetch, which the bundler always spells out.
func (b *Bundle) UsesFetch() bool { return globalFetch.MatchString(b.Code) }

// Pack returns the module that is an engine with a bundle as its last section.
func Pack(engine []byte, bundle Bundle) ([]byte, error) {
	payload, err := rawjson.Marshal(bundle)
	if err != nil {
		return nil, err
	}
	size := binary.AppendUvarint(nil, uint64(len(sectionPrefix)+len(payload)))
	return slices.Concat(engine, []byte{customSection}, size, sectionPrefix, payload), nil
}

// Unpack undoes [Pack]. For any other module it returns a nil bundle.
func Unpack(module []byte) (engine []byte, bundle *Bundle, err error) {
	start, payload := bundleSection(module)
	if start == 0 {
		return nil, nil, nil
	}
	engine = module[:start]
	if inner, _ := bundleSection(engine); inner != 0 {
		return nil, nil, fmt.Errorf("it has two %s sections", sectionName)
	}
	bundle = &Bundle{}
	if err := json.Unmarshal(payload, bundle); err != nil {
		return nil, nil, fmt.Errorf("its %s section is damaged: %w", sectionName, err)
	}
	return engine, bundle, nil
}

// bundleSection returns where a module's last section starts if that is a bundle, and otherwise 0.
func bundleSection(module []byte) (start int, payload []byte) {
	for start = headerSize; start < len(module); {
		size, sizeLength := binary.Uvarint(module[start+1:])
		contentStart := start + 1 + sizeLength
		if sizeLength <= 0 || size > uint64(len(module)-contentStart) {
			break
		}
		end := contentStart + int(size)
		payload, isBundle := bytes.CutPrefix(module[contentStart:end], sectionPrefix)
		if isBundle && module[start] == customSection && end == len(module) {
			return start, payload
		}
		start = end
	}
	return 0, nil
}
