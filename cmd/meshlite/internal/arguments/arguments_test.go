package arguments

import (
	"os"
	"strings"
	"testing"
)

const schema = `{"type":"object","additionalProperties":false,"properties":{
	"text":{"type":"string"}, "n":{"type":"integer"}, "x":{"type":"number"}, "on":{"type":"boolean"},
	"tags":{"type":["null","array"],"items":{"type":"string"}}, "ids":{"type":"array","items":{"type":"integer"}},
	"maybe":{"anyOf":[{"type":"integer"},{"type":"null"}]}, "mode":{"enum":["1","2"]}, "any":true,
	"point":{"$ref":"#/$defs/point"}, "a.b":{"type":"string"}, "loop":{"$ref":"#/$defs/loop"}, "deep":{"$ref":"#/$defs/deep"}},
	"$defs":{"point":{"type":"object","properties":{"zip":{"type":"string"},"y":{"type":"number"}}},
		"loop":{"$ref":"#/$defs/loop"}, "deep":{"type":"array","items":{"$ref":"#/$defs/deep"}}}}`

func build(words ...string) (string, error) {
	read, err := Read(words, strings.NewReader(`{"from":"stdin"}`))
	if err != nil {
		return "", err
	}
	data, err := read.JSON(ParseSchema([]byte(schema)))
	return string(data), err
}

func TestWordsBecomeJSON(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{"utf16.json": "\xff\xfe{\x00}\x00", "note.txt": "a, b\n"} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for words, want := range map[string]string{
		``:                               `{}`,
		`{"z":1234567890123456789}`:      `{"z":1234567890123456789}`,
		`{"text":"a=b"}`:                 `{"text":"a=b"}`,
		`{"n":1,"z":2} n=3`:              `{"n":3,"z":2}`,
		`-`:                              `{"from":"stdin"}`,
		`@utf16.json n=1`:                `{"n":1}`,
		`text=007 n=1234567890123456789`: `{"text":"007","n":1234567890123456789}`,
		`text=true on=yes x=2`:           `{"text":"true","on":true,"x":2}`,
		`text=`:                          `{"text":""}`,
		`text=a=b`:                       `{"text":"a=b"}`,
		`text=@note.txt`:                 `{"text":"a, b\n"}`,
		`tags=@note.txt`:                 `{"tags":["a, b\n"]}`,
		`text=@@me`:                      `{"text":"@me"}`,
		`text:=null`:                     `{"text":null}`,
		`tags=1,b ids=1 ids=2`:           `{"tags":["1","b"],"ids":[1,2]}`,
		`tags=["a,b"]`:                   `{"tags":["a,b"]}`,
		`maybe=null mode=1`:              `{"maybe":null,"mode":"1"}`,
		`any=5 loop=x deep=1`:            `{"any":5,"loop":"x","deep":[1]}`,
		`point.zip=01 point.y=1.5 a.b=c`: `{"point":{"zip":"01","y":1.5},"a.b":"c"}`,
	} {
		if got, err := build(strings.Fields(words)...); err != nil || got != want {
			t.Errorf("%s: got %s, %v; want %s", words, got, err, want)
		}
	}
}

func TestAFileThatIsNotUnicodeIsNotChangedSilently(t *testing.T) {
	_, err := Read([]string{"text=@-"}, strings.NewReader("\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR"))
	if err == nil || !strings.Contains(err.Error(), "is binary") {
		t.Errorf("an image gave %v", err)
	}
	words, err := Read([]string{"text=@-"}, strings.NewReader("caf\xe9"))
	data, _ := words.JSON(Schema{})
	if err != nil || string(data) != `{"text":"café"}` || len(words.Guessed) != 1 {
		t.Errorf("Windows-1252 gave %s, %q, %v", data, words.Guessed, err)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for words, want := range map[string]string{
		`n=1.5`:         `argument n: "1.5" is not of type integer`,
		`ids=1,x`:       `"x" is not of type integer`,
		`txet=a`:        `did you mean "text"?`,
		`colour=a`:      `takes only text, n, x`,
		`text=a text=b`: `given twice`,
		`{"a":}`:        `not valid JSON: at byte 6`,
		`[1]`:           `neither a JSON object`,
		`{} {}`:         `one JSON object`,
		`n:=x`:          `not valid JSON`,
		`text=@missing`: `write @@`,
	} {
		if got, err := build(strings.Fields(words)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %s, %v; want an error with %q", words, got, err, want)
		}
	}
}
