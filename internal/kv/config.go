package kv

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"
)

// Config has the fields of the public store.Config, which describes them and converts to it.
type Config struct {
	Etcd               []string
	Prefix             string
	Username, Password string
	CA, Cert, Key      string
	Timeout, Lease     time.Duration
	Driver             Driver
}

// A Driver connects to a shared store. It is opaque, so that [Shared] stays out of the public API.
type Driver struct {
	connect func(context.Context, Config) (Shared, error)
}

// NewDriver returns a driver that calls connect, whose context bounds only that call.
func NewDriver(connect func(context.Context, Config) (Shared, error)) Driver {
	return Driver{connect}
}

// Check returns what is wrong with the settings, short of using them.
func (c Config) Check() error {
	has := func(part string) bool {
		return slices.ContainsFunc(c.Etcd, func(address string) bool { return strings.Contains(strings.ToLower(address), part) })
	}
	switch {
	case len(c.Etcd) == 0 && c.Prefix+c.Username+c.Password+c.CA+c.Cert+c.Key != "", slices.Contains(c.Etcd, ""):
		return errors.New(`store.etcd needs the address of a member, such as "127.0.0.1:2379"`)
	case has("@"):
		return errors.New("an address in store.etcd cannot carry credentials: use store.username and store.password")
	case has("http://") && (has("https://") || c.CA+c.Cert != ""):
		return errors.New("an http:// address in store.etcd would bypass TLS")
	case (c.Username == "") != (c.Password == ""):
		return errors.New("store.username and store.password go together")
	case (c.Cert == "") != (c.Key == ""):
		return errors.New("store.cert and store.key go together")
	case c.Timeout < 0 || c.Lease < 0:
		return errors.New("store.timeout and store.lease must not be negative")
	}
	return nil
}

// Open connects to the shared store. It returns nil if the configuration names none.
func (c Config) Open(ctx context.Context) (Shared, error) {
	if err := c.Check(); err != nil || len(c.Etcd) == 0 {
		return nil, err
	}
	if c.Driver.connect == nil {
		return nil, errors.New("this program does not link etcd: set Store.Driver to etcd.Driver() of package store/etcd")
	}
	return c.Driver.connect(ctx, c)
}
