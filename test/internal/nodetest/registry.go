package nodetest

import (
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
)

// The one user of a [Registry], and the line for that user in an htpasswd file.
const (
	RegistryUser     = "ada"
	RegistryPassword = "sesame"
	registryUsers    = "ada:$2b$05$abcdefghijklmnopqrstuuKcS.CYWVYVaLiiCKrrc0A5s3mGesJ9O"
)

// A Registry is Docker's registry, running on loopback.
type Registry struct {
	Address string
	// Stop ends it before the test does.
	Stop func()
}

// StartRegistry runs docker-registry, which must be on PATH, until the test ends.
func StartRegistry(t testing.TB) Registry {
	t.Helper()
	address, err := testkit.FreeAddress()
	testkit.Must(t, err)
	dir := t.TempDir()
	config := fmt.Appendf(nil, `{version: 0.1, http: {addr: %q}, storage: {filesystem: {rootdirectory: %q}},
  auth: {htpasswd: {realm: test, path: users}}}`, address, dir)
	testkit.Must(t, os.WriteFile(filepath.Join(dir, "config.yml"), config, 0o600))
	testkit.Must(t, os.WriteFile(filepath.Join(dir, "users"), []byte(registryUsers), 0o600))

	cmd := exec.Command("docker-registry", "serve", "config.yml")
	cmd.Dir = dir
	testkit.Must(t, cmd.Start())
	stop := sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	t.Cleanup(stop)
	testkit.AwaitListener(t, "tcp", address)
	return Registry{Address: address, Stop: stop}
}

// DockerConfig returns the config.json that "docker login" would leave for the registry.
func (r Registry) DockerConfig() string {
	login := base64.StdEncoding.EncodeToString([]byte(RegistryUser + ":" + RegistryPassword))
	return fmt.Sprintf(`{"auths":{%q:{"auth":%q}}}`, r.Address, login)
}
