package configfile_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/meshlite/meshlite/internal/configfile"
	"github.com/meshlite/meshlite/internal/testkit"
)

// edit applies a change to a file, which must be one that can still be read.
func edit(t *testing.T, before []byte, change func(*configfile.Document) error) []byte {
	t.Helper()
	document, err := configfile.NewDocument(before)
	testkit.Must(t, err)
	testkit.Must(t, change(document))
	after, err := document.Bytes()
	testkit.Must(t, err)
	_, err = configfile.Parse("meshlite.json", after)
	testkit.Must(t, err)
	return after
}

func addB(d *configfile.Document) error {
	d.KeepOneLine = true
	return d.Add([]byte(`{"url":"ü😀"}`), "list", "b")
}

func removeB(d *configfile.Document) error {
	_, err := d.Remove("list", "b")
	return err
}

func TestAnEditKeepsAFileHoweverItWasSaved(t *testing.T) {
	const before = "```json\n// café\n{\n\t\"list\":\u00a0{\n\t\t\"a\": \"}\" /* x */ // about a \n\t}\n}\n```"
	const added = "```json\n// café\n{\n\t\"list\":\u00a0{\n\t\t\"a\": \"}\", /* x */ // about a \n\t\t\"b\": {\n\t\t\t\"url\": \"ü😀\"\n\t\t}\n\t}\n}\n```"
	for name, saved := range map[string]encoding.Encoding{
		"UTF-8":           unicode.UTF8,
		"UTF-8 with mark": unicode.UTF8BOM,
		"UTF-16":          unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16, no mark": unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		"UTF-32":          utf32.UTF32(utf32.LittleEndian, utf32.UseBOM),
		"Windows-1252":    charmap.Windows1252,
	} {
		for _, newline := range []string{"\n", "\r\n", "\r"} {
			save := func(text string) []byte {
				if saved == charmap.Windows1252 {
					text = strings.Replace(text, "ü😀", `\u00fc\ud83d\ude00`, 1)
				}
				data, err := saved.NewEncoder().Bytes([]byte(strings.ReplaceAll(text, "\n", newline)))
				testkit.Must(t, err)
				return data
			}
			if got := edit(t, save(before), addB); !bytes.Equal(got, save(added)) {
				t.Errorf("%s with %q: adding gave %q", name, newline, got)
			}
			if got := edit(t, save(added), removeB); !bytes.Equal(got, save(before)) {
				t.Errorf("%s with %q: removing gave %q", name, newline, got)
			}
		}
	}
	if _, err := configfile.NewDocument([]byte("{\x00}\x00\x00\xd8")); err == nil {
		t.Error("half of a surrogate pair would have been lost")
	}
}

func TestRemovingAMemberLeavesItsNeighboursAndTheirComments(t *testing.T) {
	for before, want := range map[string]string{
		`"b": 1`:                                 ``,
		`"b": 1, "c": 2`:                         `"c": 2`,
		`"a": 0, "b": 1`:                         `"a": 0`,
		`"a": 0, "b": 1,`:                        `"a": 0,`,
		"\"a\": 0, \"b\": 1,\r\n\"c\": 2":        "\"a\": 0,\r\n\"c\": 2",
		`"b": 1 /* , */ , "c": 2`:                `/* , */  "c": 2`,
		"\n  // b\n  \"b\": [1], // too\n":       "\n  // b\n  // too\n",
		"\"a\": 0 // a\n , \"b\": {\n// in\n}\n": "\"a\": 0 // a\n \n",
	} {
		got := edit(t, []byte(`{"list": {`+before+`}}`), removeB)
		if string(got) != `{"list": {`+want+`}}` {
			t.Errorf("%q became %q", before, got)
		}
	}
}

func TestAddingMakesWhatIsMissing(t *testing.T) {
	const list = "\"list\": {\n    \"b\": {\n      \"url\": \"ü😀\"\n    }\n  }"
	for before, want := range map[string]string{
		"":                       "{\n  " + list + "\n}\n",
		`{"list":{"a":1,}}`:      `{"list":{"a":1,"b":{"url":"ü😀"},}}`,
		`{"a":1}`:                `{"a":1,"list":{"b":{"url":"ü😀"}}}`,
		"// nothing":             "// nothing\n{\n  " + list + "\n}\n",
		"{\n  \"list\": null\n}": "{\n  " + list + "\n}",
	} {
		if got := edit(t, []byte(before), addB); string(got) != want {
			t.Errorf("%q became %q", before, got)
		}
	}
}

// Whatever can be read can be edited, or is refused, and is then read with the member and again without.
func FuzzDocument(f *testing.F) {
	f.Add([]byte("// a\r\n{\"list\": {\"a\": 1 /* , */ ,\u00a0}, \"x\": \"\\\"\"}"))
	f.Add([]byte("```\n{\n\"list\": {\"a\": 1 // b\u2028\n}}"))
	f.Fuzz(func(t *testing.T, before []byte) {
		if _, err := configfile.Parse("meshlite.json", before); err != nil {
			return
		}
		document, err := configfile.NewDocument(before)
		if err != nil || addB(document) != nil {
			return
		}
		added := edit(t, before, addB)
		for after, want := range map[string]bool{string(added): true, string(edit(t, added, removeB)): false} {
			file, _ := configfile.Parse("meshlite.json", []byte(after))
			isB := func(member hujson.ObjectMember) bool { return configfile.Key(member) == "b" }
			if slices.ContainsFunc(file.Members("list"), isB) != want {
				t.Errorf("%q became %q", before, after)
			}
		}
	})
}
