//go:build outside

package plugins_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"oras.land/oras-go/v2"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"

	"github.com/meshlite/meshlite/internal/testkit"
	"github.com/meshlite/meshlite/test/internal/nodetest"
)

func TestPushThenServeOffline(t *testing.T) {
	t.Parallel()
	registry := nodetest.StartRegistry(t)
	s := newShell(t, "DOCKER_CONFIG=docker")
	reference := "oci://" + registry.Address + "/team/greeter:1.0"
	s.run("meshlite", "plugin", "new", "greeter", "--lang", "c")
	module, err := os.ReadFile(filepath.Join(s.dir, s.run("meshlite", "plugin", "build", "greeter")))
	testkit.Must(t, err)

	s.wantRefusal("docker login "+registry.Address, "plugin", "push", "greeter", reference)
	s.write("docker/config.json", registry.DockerConfig())
	pinned := s.run("meshlite", "plugin", "push", "greeter", reference)
	testkit.WantContains(t, s.run("meshlite", "plugin", "inspect", pinned), fmt.Sprintf("%x", sha256.Sum256(module)), "Greet someone")
	s.wantRefusal("not found", "plugin", "inspect", reference+"1")

	configure := func(digest [32]byte) {
		s.write("meshlite.json", fmt.Sprintf(`{"plugins":{"greeter":{"path":%q,"sha256":"%x"}}}`, reference, digest))
	}
	configure(sha256.Sum256(nil))
	s.wantRefusal("pinned", "call", "greeter/hello", "name=Ada")
	configure(sha256.Sum256(module))
	wantEqual(t, s.run("meshlite", "call", "greeter/hello", "name=Ada"), "Hello, Ada!")
	registry.Stop()
	wantEqual(t, s.run("meshlite", "call", "greeter/hello", "name=Bob"), "Hello, Bob!")
}

// hyper-mcp's images are built FROM scratch, with the module as /plugin.wasm.
func TestPullAContainerImageWithACredentialHelper(t *testing.T) {
	t.Parallel()
	address := nodetest.StartRegistry(t).Address
	s := newShell(t, "DOCKER_CONFIG=docker")
	s.env = append(s.env, "PATH="+s.dir+string(os.PathListSeparator)+os.Getenv("PATH"))
	const user, password = nodetest.RegistryUser, nodetest.RegistryPassword
	s.write("docker/config.json", `{"credsStore":"test"}`)
	s.write("docker-credential-test", fmt.Sprintf("#!/bin/sh\necho '{\"Username\":%q,\"Secret\":%q}'\n", user, password))
	testkit.Must(t, os.Chmod(filepath.Join(s.dir, "docker-credential-test"), 0o700))

	s.run("cp", testkit.Plugin(t, "plugins/testdata/extism/v1"), "plugin.wasm")
	s.run("tar", "czf", "layer.tgz", "plugin.wasm")
	layer, err := os.ReadFile(filepath.Join(s.dir, "layer.tgz"))
	testkit.Must(t, err)
	pushImage(t, address+"/hyper/echo", auth.Credential{Username: user, Password: password}, layer)

	reference := "oci://" + address + "/hyper/echo"
	testkit.WantContains(t, s.run("meshlite", "plugin", "inspect", reference), "hyper-mcp-v1")
	testkit.WantContains(t, s.run("meshlite", "call", "--plugin", reference, "echo", `{"n":1}`), `"arguments":{"n":1}`)
}

// pushImage uploads one layer as "latest", in Docker's formats and behind a list of platforms.
func pushImage(t *testing.T, name string, credential auth.Credential, layer []byte) {
	repository, err := remote.NewRepository(name)
	testkit.Must(t, err)
	repository.PlainHTTP = true
	repository.Client = &auth.Client{Credential: auth.StaticCredential(repository.Reference.Registry, credential)}
	push := func(mediaType, data string) (members string) {
		pushed, err := oras.PushBytes(t.Context(), repository, mediaType, []byte(data))
		testkit.Must(t, err)
		return fmt.Sprintf(`"mediaType":%q,"digest":%q,"size":%d`, mediaType, pushed.Digest, pushed.Size)
	}
	const (
		platform     = `{"os":"linux","architecture":"amd64"}`
		manifestType = "application/vnd.docker.distribution.manifest.v2+json"
		listType     = "application/vnd.docker.distribution.manifest.list.v2+json"
	)
	config := push("application/vnd.docker.container.image.v1+json", platform)
	files := push("application/vnd.docker.image.rootfs.diff.tar.gzip", string(layer))
	manifest := push(manifestType, fmt.Sprintf(`{"schemaVersion":2,"mediaType":%q,"config":{%s},"layers":[{%s}]}`, manifestType, config, files))
	list := fmt.Appendf(nil, `{"schemaVersion":2,"mediaType":%q,"manifests":[{%s,"platform":%s}]}`, listType, manifest, platform)
	_, err = oras.TagBytes(t.Context(), repository, listType, list, "latest")
	testkit.Must(t, err)
}
