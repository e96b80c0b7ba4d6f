package main

import (
	"context"
	"encoding/xml"
	"strings"
	"testing"
	"time"
)

func TestFiguresAreFormatted(t *testing.T) {
	for got, want := range map[string]string{
		number(1.234):                     "1.23",
		number(99.97):                     "100",
		whole(-123456):                    "-123,456",
		whole(1234567):                    "1,234,567",
		duration(1500 * time.Microsecond): "1.50 ms",
		byteSize(10):                      "10 B",
		byteSize(3 << 20):                 "3.00 MiB",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestOnlyTheMarkedPartIsRewritten(t *testing.T) {
	s := suite{name: "relay", about: "Relay"}
	page, err := replaceMarked("Intro\n", s, "old\n")
	if err == nil {
		page, err = replaceMarked(page+"Outro\n", s, "new\n")
	}
	if want := "Intro\n\n## Relay\n\n<!-- bench:relay -->\n\nnew\n\n<!-- /bench:relay -->\nOutro\n"; page != want {
		t.Errorf("got %q and error %v, want %q", page, err, want)
	}
	if _, err := replaceMarked("<!-- bench:relay -->\nOutro", s, "new"); err == nil {
		t.Error("a page with no end marker was rewritten")
	}
}

func TestAMissedTargetIsReported(t *testing.T) {
	var b bench
	b.atLeast("fast", 3, 2)
	b.atMost("small", 3, 2)
	if lines := strings.Split(b.markdown(), "\n"); !strings.HasSuffix(lines[2], "yes |") || !strings.HasSuffix(lines[3], "**no** |") {
		t.Errorf("got\n%s", b.markdown())
	}
}

func TestAWrongReplyFailsTheRace(t *testing.T) {
	b := bench{options: options{rounds: 1, turn: time.Millisecond}, ctx: t.Context()}
	liar := rival{"liar", func(context.Context, int) error { return checkEcho([]byte("a"), []byte("b"), nil) }}
	if _, err := b.race("test", 2, liar); err == nil || !strings.Contains(err.Error(), "liar") {
		t.Errorf("got %v", err)
	}
}

func TestAChartIsWellFormed(t *testing.T) {
	var picture struct {
		Texts []string `xml:"text"`
	}
	err := xml.Unmarshal([]byte(drawCharts("a & b", []chart{{"<rate>", []bar{{"meshlite & co", 0}}}})), &picture)
	if got := strings.Join(picture.Texts, "|"); err != nil || got != "<rate>|meshlite & co|0.00" {
		t.Errorf("got %q and error %v", got, err)
	}
}
