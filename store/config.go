package store

import (
	"time"

	"github.com/meshlite/meshlite/internal/kv"
)

// Config says where replicas keep the state that they share. With the zero value, a node
// keeps everything in its own file.
type Config struct {
	// Etcd lists the cluster's members, each as host:port or as an http or https URL.
	Etcd []string `json:"etcd,omitempty"`
	// Prefix starts each key in etcd, and names the group of replicas. Empty means "/meshlite/".
	Prefix string `json:"prefix,omitempty"`

	// Username and Password log in to etcd. Empty means no login.
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`

	// CA is a PEM file of the authorities that sign etcd's certificates. Setting it turns
	// TLS on. Empty means the system's authorities.
	CA string `json:"ca,omitempty" config:"path"`
	// Cert and Key are the PEM files of a client certificate. Empty means none.
	Cert string `json:"cert,omitempty" config:"path"`
	Key  string `json:"key,omitempty" config:"path"`

	// Timeout bounds one request to etcd. Zero means 3 seconds.
	Timeout time.Duration `json:"timeout,omitempty"`
	// Lease is how long a silent replica keeps its locks and tasks, rounded up to whole
	// seconds. Zero means 10 seconds.
	Lease time.Duration `json:"lease,omitempty"`

	// Driver must be etcd.Driver(), of package store/etcd, if Etcd is set. This keeps etcd's
	// client out of the programs that do not use it.
	Driver Driver `json:"-"`
}

// A Driver is the code that talks to a shared store. It has no fields or methods for a program
// to use: package store/etcd supplies one, and the zero value means none.
type Driver = kv.Driver
