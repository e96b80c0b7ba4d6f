package upstream

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
)

// Wherever a cut or the end of a write falls, no part of a secret shows.
func TestNoCutLeavesPartOfASecret(t *testing.T) {
	const secret = "QWZXQWZX-QWZXQWZX"
	hidden := newSecrets([]string{secret})
	for offset := range 2 * len(secret) {
		var log bytes.Buffer
		stderr := &tail{secrets: hidden, log: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))}
		line := strings.Repeat(".", excerptSize-offset) + secret + "\n"
		for _, write := range []string{line[:len(line)-5], line[len(line)-5:], strings.Repeat(".", 3*tailSize) + secret + strings.Repeat(".", tailSize-offset/2)} {
			_, _ = stderr.Write([]byte(write))
		}
		shown := hidden.excerpt([]byte(line)) + stderr.String() + log.String()
		if strings.ContainsAny(strings.ReplaceAll(shown, "Z level", ""), "QWZX") {
			t.Fatalf("at offset %d: %s", offset, strings.ReplaceAll(shown, ".", ""))
		}
	}
}
