package e2e_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
)

func TestExampleConfigurationBuildsAndServesItsPlugin(t *testing.T) {
	s := newSite(t, `{}`)
	example := []string{"--config", filepath.Join(testkit.Root(t), "examples", "meshlite.json"), "--data-dir", "data"}
	node := s.serve(example...)
	s.run(append(example, "call", "notes/add", "text=kept")...)
	node.await(`serving notes \(plugin\): \d+ tools`)

	node.kill()
	s.serve(example...)
	if notes := s.run(append(example, "call", "notes__list")...); !strings.Contains(notes, "kept") {
		t.Errorf("after kill -9, the notes are %q", notes)
	}
}
