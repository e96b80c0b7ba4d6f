package main

import (
	"net/http"

	"github.com/meshlite/meshlite/plugins/oci"
	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/store/etcd"
)

// addHooks gives a node what the library leaves to its program: the environment's
// proxy, and the clients that are too large to link into every program.
func addHooks(cfg *runtime.Config) {
	cfg.Proxy = http.ProxyFromEnvironment
	cfg.Store.Driver = etcd.Driver()
	registries := &oci.Client{MaxSize: cfg.Limits.PluginModule, Credentials: oci.DockerCredentials, Logger: cfg.Logger}
	cfg.PullPlugin = registries.Pull
}
