package e2e_test

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/store"
)

func TestDamagedStoreIsRefusedAndRestored(t *testing.T) {
	t.Parallel()
	const (
		increment = `{"steps": [["increment", "count"]]}`
		read      = `{"steps": [["get", "count"]]}`
	)
	s := statefulProbeSite(t)
	node := s.serve()
	s.run("call", "probe/run", increment)
	s.run("store", "backup", "node.bak")
	s.run("call", "probe/run", increment)
	s.run("store", "check")
	s.wantFailure("stop the node", "store", "compact")
	s.wantFailure("stop the node", "store", "restore", "--force", "node.bak")
	node.kill()
	s.run("store", "compact")
	if count := s.run("call", "probe/run", read); count != "2" {
		t.Errorf("after kill -9 and compaction the count is %s, want 2", count)
	}

	path := store.Path(filepath.Join(s.dir, defaultDataDir))
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	cut := content[:3*os.Getpagesize()]
	s.write(store.Path(defaultDataDir), string(cut))
	s.wantFailure("is damaged", "serve", "--listen", "127.0.0.1:0")
	s.wantFailure("is damaged", "store", "check")
	s.wantFailure("--force", "store", "restore", "node.bak")
	if now, _ := os.ReadFile(path); !bytes.Equal(now, cut) {
		t.Error("the damaged file was changed")
	}
	s.run("store", "restore", "--force", "node.bak")
	if count := s.run("call", "probe/run", read); count != "1" {
		t.Errorf("the restored count is %s, want 1", count)
	}
}

func TestADeletedDataFolderIsReported(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "windows" {
		t.Skip("an open file cannot be deleted")
	}
	s := newSite(t, `{}`)
	node := s.serve()
	dir := filepath.Join(s.dir, defaultDataDir)
	socket := filepath.Join(defaultDataDir, "admin", "socket")
	s.awaitFile(socket)
	testkit.Must(t, os.Rename(dir, dir+".old")) // in one step, since the node makes the folder again
	testkit.Must(t, os.RemoveAll(dir+".old"))

	const reason = "deleted, moved or replaced"
	node.await(reason)
	testkit.Eventually(t, "/readyz to say why it fails", func() bool {
		status, page := fetchPage(t, strings.TrimSuffix(node.url, "/mcp")+"/readyz")
		return status == http.StatusServiceUnavailable && strings.Contains(page, reason)
	})
	s.awaitFile(socket)
	testkit.WantContains(t, s.run("status"), "The store has failed", reason)
}

func TestADataFolderThatIsMovedBackHealsTheNode(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "windows" {
		t.Skip("an open file cannot be moved")
	}
	s := newSite(t, `{}`)
	node := s.serve()
	dir := filepath.Join(s.dir, defaultDataDir)
	s.awaitFile(filepath.Join(defaultDataDir, "admin", "socket"))
	testkit.Must(t, os.Rename(dir, dir+".old"))
	node.await("deleted, moved or replaced")
	time.Sleep(2 * time.Second) // The node looks for its socket each second, and must not take the name.

	testkit.Must(t, os.Rename(dir+".old", dir))
	testkit.Eventually(t, "the node to be ready", func() bool {
		status, _ := fetchPage(t, strings.TrimSuffix(node.url, "/mcp")+"/readyz")
		return status == http.StatusOK
	})
}

func TestABackupSaysWhenItLacksTheConfiguredKey(t *testing.T) {
	t.Parallel()
	const first = `{"store": {"encryptionKey": "the first key of the store"}}`
	s := newSite(t, `{}`)
	wantWarning := func(config, words string) {
		t.Helper()
		s.write("meshlite.json", config)
		for _, target := range []string{"node.bak", "-"} {
			testkit.WantContains(t, s.try("store", "backup", target).stderr, words)
		}
	}
	node := s.serve()
	wantWarning(first, "not encrypted: restart the node")
	wantWarning(`{"store": {"encryptionKey": "${NOT_SET_HERE}"}}`, "not encrypted")
	node.kill()

	s.write("meshlite.json", first)
	s.serve()
	testkit.WantOmits(t, s.try("store", "backup", "node.bak").stderr, "encrypted")
	wantWarning(`{"store": {"encryptionKey": "the second key of the store", "previousEncryptionKey": "the first key of the store"}}`, "an earlier key")
}
