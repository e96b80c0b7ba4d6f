package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/meshlite/meshlite/store/internal/format"
	"github.com/meshlite/meshlite/tool"
)

// Config says where replicas keep the state that they share. With the zero value, a node
// keeps everything in its own file. The fields from Etcd to Key are for etcd alone.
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

	// Timeout bounds one request to the shared store. Zero means 3 seconds.
	Timeout time.Duration `json:"timeout,omitempty"`
	// Lease is how long a silent replica keeps its locks and tasks, rounded up to whole
	// seconds. Zero means 10 seconds.
	Lease time.Duration `json:"lease,omitempty"`

	// EncryptionKey encrypts every value in the node's file and in the shared store, and so in their
	// backups. Keys are not encrypted. It is any text of at least 16 bytes, and is best random.
	// Empty means no encryption.
	EncryptionKey string `json:"encryptionKey,omitempty"`
	// PreviousEncryptionKey is the key that EncryptionKey replaces. A store that has it is converted
	// when it is opened.
	PreviousEncryptionKey string `json:"previousEncryptionKey,omitempty"`

	// Driver connects to the shared store. If Etcd is set it must be etcd.Driver(), of package
	// store/etcd, which keeps etcd's client out of the programs that do not use it. That driver
	// does nothing while Etcd is empty. For another back end, use [NewDriver] and leave Etcd empty.
	//
	// A node reads Driver only when it starts.
	Driver Driver `json:"-"`
}

// minEncryptionKey is the length of the shortest EncryptionKey, in bytes.
const minEncryptionKey = 16

// A Driver connects to one kind of shared store. The zero value connects to none.
type Driver struct {
	connect func(context.Context, Config) (Shared, error)
}

// NewDriver returns the driver of a back end. [Config.Open] calls connect for each new
// connection, with a context that bounds only that call. Whoever opened the connection
// closes it.
//
// Connect may honour the Timeout and Lease of the Config. The other fields are etcd's, so a
// back end takes its own settings from a closure. If those name no store, connect can
// return nil and no error, and the node then keeps everything in its own file.
func NewDriver(connect func(context.Context, Config) (Shared, error)) Driver {
	return Driver{connect}
}

// Check returns what is wrong with the settings, short of using them.
func (c Config) Check() error {
	hasEtcdSettings := c.Prefix+c.Username+c.Password+c.CA+c.Cert+c.Key != ""
	lacksAddress := len(c.Etcd) == 0 && hasEtcdSettings
	usesTLS := c.anyAddressContains("https://") || c.CA != "" || c.Cert != ""
	switch {
	case lacksAddress || slices.Contains(c.Etcd, ""):
		return errors.New(`store.etcd needs the address of a member, such as "127.0.0.1:2379"`)
	case c.anyAddressContains("@"):
		return errors.New("an address in store.etcd cannot carry credentials: use store.username and store.password")
	case usesTLS && c.anyAddressContains("http://"):
		return errors.New("an http:// address in store.etcd would bypass TLS")
	case (c.Username == "") != (c.Password == ""):
		return errors.New("store.username and store.password go together")
	case (c.Cert == "") != (c.Key == ""):
		return errors.New("store.cert and store.key go together")
	case c.Timeout < 0 || c.Lease < 0:
		return errors.New("store.timeout and store.lease must not be negative")
	case c.EncryptionKey == "" && c.PreviousEncryptionKey != "":
		return errors.New("store.previousEncryptionKey needs a store.encryptionKey to replace it")
	case c.EncryptionKey != "" && len(c.EncryptionKey) < minEncryptionKey:
		return fmt.Errorf("store.encryptionKey must have at least %d characters: make one with `openssl rand -base64 32`", minEncryptionKey)
	}
	return nil
}

func (c Config) anyAddressContains(part string) bool {
	return slices.ContainsFunc(c.Etcd, func(address string) bool {
		return strings.Contains(strings.ToLower(address), part)
	})
}

// Open connects to the shared store. It returns nil if the configuration names none.
// With an EncryptionKey, it converts the store as [Config.OpenAll] does.
func (c Config) Open(ctx context.Context) (Shared, error) {
	return c.openShared(ctx, c.lock(), slog.New(slog.DiscardHandler))
}

// connect returns the back end of the shared store, or nil. Its values are as they are stored.
func (c Config) connect(ctx context.Context) (Shared, error) {
	if err := c.Check(); err != nil {
		return nil, err
	}
	if c.Driver.connect == nil {
		if len(c.Etcd) > 0 {
			return nil, errors.New("this program does not link etcd: set Store.Driver to etcd.Driver() of package store/etcd")
		}
		return nil, nil
	}
	shared, err := c.Driver.connect(ctx, c)
	if err != nil || shared == nil {
		return nil, err
	}
	if len(c.Etcd) > 0 {
		return shared, nil // etcd's driver has checked the format, which it keeps outside the data
	}
	if err := checkSharedFormat(ctx, shared); err != nil {
		shared.Close()
		return nil, err
	}
	return shared, nil
}

// sharedFormatKey is where a back end other than etcd holds the format version. A store in
// the first format has no such key.
const sharedFormatKey = "format"

// checkSharedFormat refuses a store that a later release has changed, so that no back end
// needs to know about formats.
func checkSharedFormat(ctx context.Context, shared Shared) error {
	recorded, err := shared.Get(ctx, sharedFormatKey)
	if err != nil || recorded.Version == 0 {
		return err
	}
	if err := format.Check(recorded.Value); err != nil {
		return tool.Errorf(tool.Unavailable, tool.NotRun, "the shared store %w", err)
	}
	return nil
}

// backEndName names the shared store in an error.
func (c Config) backEndName() string {
	if len(c.Etcd) > 0 {
		return "etcd"
	}
	return "the shared store"
}
