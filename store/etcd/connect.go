// Package etcd keeps the state that replicas share in an etcd cluster. Only a program that
// imports it links etcd's client.
//
// Set [store.Config.Driver] to [Driver], and list the cluster's members in [store.Config.Etcd].
package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/store/internal/format"
	"github.com/meshlite/meshlite/tool"
)

const (
	defaultPrefix  = "/meshlite/"
	defaultTimeout = 3 * time.Second
	defaultLease   = 10 * time.Second

	// maxRequestBytes is above any sane --max-request-bytes, so that the server's limit decides.
	maxRequestBytes = 256 << 20
)

// Driver returns the value for [store.Config.Driver]. With it, a node fails to start if the
// cluster does not answer within the configured timeout. If the configuration lists no
// members, the driver connects to nothing, and the node uses its own file.
func Driver() store.Driver { return store.NewDriver(connect) }

func connect(ctx context.Context, cfg store.Config) (store.Shared, error) {
	if len(cfg.Etcd) == 0 {
		return nil, nil
	}
	cfg.Prefix = strings.TrimSuffix(cmp.Or(cfg.Prefix, defaultPrefix), "/") + "/"
	cfg.Timeout = cmp.Or(cfg.Timeout, defaultTimeout)
	cfg.Lease = cmp.Or(cfg.Lease, defaultLease)
	settings, err := clientSettings(cfg)
	if err != nil {
		return nil, tool.Errorf(tool.Invalid, tool.NotRun, "%w", err)
	}
	s := &etcdStore{
		name:       "etcd at " + strings.Join(cfg.Etcd, ", "),
		dataPrefix: cfg.Prefix + "data/",
		formatKey:  cfg.Prefix + "format",
		timeout:    cfg.Timeout,
		leaseTTL:   cfg.Lease,
	}
	s.anonymousClient, err = clientv3.New(settings)
	if err != nil {
		return nil, s.wrapError(err, tool.NotRun)
	}
	s.client = s.anonymousClient
	s.ctx, s.stop = context.WithCancel(context.Background())
	if cfg.Username != "" {
		settings.Username = cfg.Username
		settings.Password = cfg.Password
		err = s.logIn(ctx, settings)
	}
	if err == nil {
		err = s.checkFormat(ctx, s.formatKey)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// logIn replaces s.client with one that has the credentials in settings.
func (s *etcdStore) logIn(ctx context.Context, settings clientv3.Config) error {
	// The client's constructor logs in too, but says only "deadline exceeded" if it cannot connect.
	err := s.do(ctx, repeatable, func(ctx context.Context) error {
		_, err := s.anonymousClient.Authenticate(ctx, settings.Username, settings.Password)
		return err
	})
	if err != nil && !errors.Is(err, rpctypes.ErrAuthNotEnabled) {
		return err
	}
	client, err := clientv3.New(settings)
	if err != nil {
		return s.wrapError(err, tool.NotRun)
	}
	// A client that logs in again sends its expired token along, which older servers refuse.
	// So its logins go through the client that has no token.
	client.Auth = s.anonymousClient.Auth
	s.client = client
	return nil
}

// clientSettings returns the settings of etcd's client, without the credentials.
func clientSettings(cfg store.Config) (clientv3.Config, error) {
	tlsConfig, err := tlsSettings(cfg)
	if err != nil {
		return clientv3.Config{}, err
	}
	// gRPC's own backoff grows to two minutes, long after a member is back.
	reconnect := backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second}
	return clientv3.Config{
		Endpoints:            cfg.Etcd,
		TLS:                  tlsConfig,
		DialTimeout:          cfg.Timeout,
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: cfg.Timeout,
		MaxCallSendMsgSize:   maxRequestBytes,
		Logger:               zap.NewNop(),
		DialOptions: []grpc.DialOption{
			grpc.WithChainUnaryInterceptor(recordTry),
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: cfg.Timeout}),
		},
	}, nil
}

// tlsSettings returns nil for plain connections.
func tlsSettings(cfg store.Config) (*tls.Config, error) {
	isHTTPS := func(address string) bool { return strings.HasPrefix(strings.ToLower(address), "https://") }
	if cfg.CA == "" && cfg.Cert == "" && !slices.ContainsFunc(cfg.Etcd, isHTTPS) {
		return nil, nil
	}
	settings := &tls.Config{MinVersion: tls.VersionTLS12}
	if cfg.CA != "" {
		text, err := os.ReadFile(cfg.CA)
		if err != nil {
			return nil, fmt.Errorf("read store.ca: %w", err)
		}
		settings.RootCAs = x509.NewCertPool()
		if !settings.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("%s holds no PEM certificate", cfg.CA)
		}
	}
	if cfg.Cert != "" {
		pair, err := tls.LoadX509KeyPair(cfg.Cert, cfg.Key)
		if err != nil {
			return nil, fmt.Errorf("read store.cert and store.key: %w", err)
		}
		settings.Certificates = []tls.Certificate{pair}
	}
	return settings, nil
}

// checkFormat records the format under a new prefix, or checks the one that is there.
func (s *etcdStore) checkFormat(ctx context.Context, key string) error {
	var reply *clientv3.TxnResponse
	err := s.do(ctx, repeatable, func(ctx context.Context) (err error) {
		reply, err = s.client.Txn(ctx).
			If(clientv3.Compare(clientv3.ModRevision(key), "=", 0)).
			Then(clientv3.OpPut(key, format.Current())).
			Else(clientv3.OpGet(key)).
			Commit()
		return err
	})
	if err != nil || reply.Succeeded {
		return err
	}
	recorded := reply.Responses[0].GetResponseRange().Kvs[0].Value
	if err := format.Check(recorded); err != nil {
		return tool.Errorf(tool.Unavailable, tool.NotRun, "the store in %s %w", s.name, err)
	}
	return nil
}

// SetFormat records another format version. Package store calls it before it encrypts anything.
func (s *etcdStore) SetFormat(ctx context.Context, version string) error {
	return s.do(ctx, repeatable, func(ctx context.Context) error {
		_, err := s.client.Put(ctx, s.formatKey, version)
		return err
	})
}

// DropHistory compacts etcd up to now, so that no client can read an earlier value of any key.
// Package store calls it once it has encrypted the values. etcd cannot compact one prefix alone, so
// it refuses unless every key in the cluster is this store's: others may rely on their history.
func (s *etcdStore) DropHistory(ctx context.Context) error {
	now, err := s.read(ctx, s.formatKey)
	if err != nil {
		return err
	}
	revision := now.Header.Revision
	err = s.checkHasClusterAlone(ctx)
	if err == nil {
		err = s.do(ctx, repeatable, func(ctx context.Context) error {
			_, err := s.client.Compact(ctx, revision)
			return err
		})
	}
	if err == nil || errors.Is(err, rpctypes.ErrCompacted) { // Another client may have just done it.
		return nil
	}
	return fmt.Errorf("%w; 'etcdctl compact %d' drops the history of the whole cluster", err, revision)
}

// checkHasClusterAlone fails if the cluster has a key that is not this store's, or if the login may not look.
func (s *etcdStore) checkHasClusterAlone(ctx context.Context) error {
	var reply *clientv3.TxnResponse
	err := s.do(ctx, repeatable, func(ctx context.Context) (err error) {
		reply, err = s.client.Txn(ctx).Then(
			clientv3.OpGet("", clientv3.WithPrefix(), clientv3.WithCountOnly()),
			clientv3.OpGet(s.dataPrefix, clientv3.WithPrefix(), clientv3.WithCountOnly()),
			clientv3.OpGet(s.formatKey, clientv3.WithCountOnly()),
		).Commit()
		return err
	})
	if err != nil {
		return fmt.Errorf("look for other users of the cluster: %w", err)
	}
	count := func(i int) int64 { return reply.Responses[i].GetResponseRange().Count }
	if count(0) > count(1)+count(2) {
		return errors.New("the cluster has keys that are not this store's")
	}
	return nil
}
