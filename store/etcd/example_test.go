package etcd_test

import (
	"log"

	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/store/etcd"
)

// Nodes that name the same cluster and prefix are replicas. This needs a running etcd.
func ExampleDriver() {
	node, err := runtime.New(runtime.Config{
		Name:    "replica-1",
		DataDir: "state",
		Store:   store.Config{Etcd: []string{"127.0.0.1:2379"}, Driver: etcd.Driver()},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()
}
