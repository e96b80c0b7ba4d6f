package main

import (
	"context"
	"net/http"

	"github.com/meshlite/meshlite/plugins/oci"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/store/etcd"
)

// addHooks gives a node what the library leaves to its program: the environment's
// proxy, and the clients that are too large to link into every program.
func addHooks(cfg *runtime.Config) {
	cfg.Proxy = http.ProxyFromEnvironment
	cfg.Store.Connect = etcd.Connect
	maxSize, log := cfg.Limits.PluginModule, cfg.Logger
	cfg.PullPlugin = func(ctx context.Context, reference, cacheDir string) ([]byte, error) {
		client := oci.Client{CacheDir: cacheDir, MaxSize: maxSize, Credentials: oci.DockerCredentials, Log: log}
		return client.Pull(ctx, reference)
	}
}
