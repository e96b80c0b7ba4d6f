// Command work is a guest that does ordinary computing, for comparing metered code with plain.
package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"regexp"
	"strings"
)

type record struct {
	ID    int               `json:"id"`
	Name  string            `json:"name"`
	Tags  []string          `json:"tags"`
	Notes map[string]string `json:"notes"`
}

var (
	records = makeRecords()
	text    = encode(records)
	address = regexp.MustCompile(`[a-z]+[0-9]*@[a-z]+\.(com|org)`)
)

func makeRecords() []record {
	all := make([]record, 100)
	for i := range all {
		all[i] = record{i, fmt.Sprintf("user%d@example.org", i), strings.Fields("one two three"), map[string]string{"seen": "today"}}
	}
	return all
}

func encode(v any) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return data
}

//go:wasmexport json
func roundTrip() uint32 {
	var decoded []record
	if err := json.Unmarshal(text, &decoded); err != nil {
		panic(err)
	}
	return crc32.ChecksumIEEE(encode(decoded))
}

//go:wasmexport regexp
func match() uint32 { return uint32(len(address.FindAll(text, -1))) }

//go:wasmexport hash
func hash() uint32 {
	sum := sha256.Sum256(text)
	return crc32.ChecksumIEEE(sum[:])
}

// nest decodes the deepest JSON that Go allows, which no stack limit may refuse.
//
//go:wasmexport nest
func nest() uint32 {
	const depth = 10_000
	var v any
	if err := json.Unmarshal([]byte(strings.Repeat("[", depth)+strings.Repeat("]", depth)), &v); err != nil {
		panic(err)
	}
	return uint32(len(encode(v)))
}

func main() {}
