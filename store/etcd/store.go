package etcd

import (
	"context"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// An etcdStore is a [store.Shared] whose versions are etcd's revisions. A key's version is
// the revision that last changed it.
type etcdStore struct {
	// client makes the requests. Without credentials it is anonymousClient.
	client *clientv3.Client
	// anonymousClient has no credentials, and is what logs in.
	anonymousClient *clientv3.Client

	name       string // for errors
	dataPrefix string // starts each of the store's keys in etcd
	formatKey  string
	timeout    time.Duration
	leaseTTL   time.Duration

	// successes counts the requests that succeeded.
	successes atomic.Uint64
	// outage is set while etcd is known not to answer. Requests then fail with it at once.
	outage atomic.Pointer[tool.Error]

	ctx  context.Context // ends at Close
	stop context.CancelFunc
	mu   sync.Mutex     // orders stop and additions to work
	work sync.WaitGroup // the requests and goroutines that Close waits for
}

// Close also gives up the claims.
func (s *etcdStore) Close() error {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.work.Wait()
	// A client's Close only reports that it has been closed.
	_ = s.client.Close()
	_ = s.anonymousClient.Close()
	return nil
}

// addWork adds one to s.work. It reports false, and adds nothing, once Close has been called.
func (s *etcdStore) addWork() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return false
	}
	s.work.Add(1)
	return true
}

// spawn starts a goroutine that Close waits for, unless Close has been called.
func (s *etcdStore) spawn(run func()) {
	if !s.addWork() {
		return
	}
	go func() {
		defer s.work.Done()
		run()
	}()
}

func (s *etcdStore) Get(ctx context.Context, key string) (store.Entry, error) {
	reply, err := s.read(ctx, s.dataPrefix+key)
	if err != nil || len(reply.Kvs) == 0 {
		return store.Entry{Key: key}, err
	}
	return s.entry(reply.Kvs[0]), nil
}

func (s *etcdStore) Scan(ctx context.Context, prefix, after string, limit int) ([]store.Entry, error) {
	reply, err := s.readPage(ctx, prefix, after, limit, 0)
	if err != nil {
		return nil, err
	}
	var entries []store.Entry
	for _, pair := range reply.Kvs {
		entries = append(entries, s.entry(pair))
	}
	return entries, nil
}

func (s *etcdStore) Snapshot(ctx context.Context) iter.Seq2[store.Entry, error] {
	const pageLength = 128
	return func(yield func(store.Entry, error) bool) {
		var after string
		var revision int64
		for {
			reply, err := s.readPage(ctx, "", after, pageLength, revision)
			if err != nil {
				yield(store.Entry{}, err)
				return
			}
			for _, pair := range reply.Kvs {
				entry := s.entry(pair)
				after = entry.Key
				isClaim := pair.Lease != 0
				if !isClaim && !yield(entry, nil) {
					return
				}
			}
			if !reply.More {
				return
			}
			if revision == 0 {
				revision = reply.Header.Revision
			}
		}
	}
}

// readPage reads the range of a Scan at a revision, where 0 means the latest.
func (s *etcdStore) readPage(ctx context.Context, prefix, after string, limit int, revision int64) (*clientv3.GetResponse, error) {
	start := s.dataPrefix + max(prefix, after+"\x00") // the least key that both allow
	end := clientv3.GetPrefixRangeEnd(s.dataPrefix + prefix)
	return s.read(ctx, start,
		clientv3.WithRange(end),
		clientv3.WithLimit(int64(max(limit, 0))),
		clientv3.WithRev(revision))
}

func (s *etcdStore) read(ctx context.Context, key string, options ...clientv3.OpOption) (reply *clientv3.GetResponse, err error) {
	err = s.do(ctx, repeatable, func(ctx context.Context) (err error) {
		reply, err = s.client.Get(ctx, key, options...)
		return err
	})
	return reply, err
}

func (s *etcdStore) entry(pair *mvccpb.KeyValue) store.Entry {
	return store.Entry{
		Key:     string(pair.Key[len(s.dataPrefix):]),
		Value:   pair.Value,
		Version: uint64(pair.ModRevision),
	}
}

// Apply is one etcd transaction. A batch over etcd's limits is too_large, and changes nothing.
func (s *etcdStore) Apply(ctx context.Context, batch store.Batch) (uint64, error) {
	if err := batch.Check(); err != nil {
		return 0, err
	}
	conditions, operations := s.toTxn(batch)
	kind := atMostOnce
	if len(operations) == 0 {
		// Without a read to make it linearizable, a member that lags could test the conditions
		// against old data.
		kind = repeatable
		operations = []clientv3.Op{clientv3.OpGet(s.dataPrefix)}
	}
	var reply *clientv3.TxnResponse
	err := s.do(ctx, kind, func(ctx context.Context) (err error) {
		reply, err = s.client.Txn(ctx).If(conditions...).Then(operations...).Commit()
		return err
	})
	switch {
	case err != nil:
		return 0, err
	case !reply.Succeeded:
		return 0, tool.Errorf(tool.Conflict, tool.NotRun, "a key has changed in the store")
	case kind == repeatable:
		return 0, nil // nothing was written, so there is no version
	}
	return uint64(reply.Header.Revision), nil
}

func (s *etcdStore) toTxn(batch store.Batch) (conditions []clientv3.Cmp, operations []clientv3.Op) {
	for _, condition := range batch.If {
		revision := clientv3.ModRevision(s.dataPrefix + condition.Key)
		conditions = append(conditions, clientv3.Compare(revision, "=", int64(condition.Version)))
	}
	for _, put := range batch.Put {
		operations = append(operations, clientv3.OpPut(s.dataPrefix+put.Key, string(put.Value)))
	}
	for _, key := range batch.Delete {
		operations = append(operations, clientv3.OpDelete(s.dataPrefix+key))
	}
	return conditions, operations
}

// Watch also signals whenever its stream begins, since changes before that went unseen.
func (s *etcdStore) Watch(ctx context.Context, prefix string) <-chan struct{} {
	signal := make(chan struct{}, 1)
	s.spawn(func() {
		ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
		defer cancel()
		stopAfter := context.AfterFunc(s.ctx, cancel)
		defer stopAfter()
		s.forwardEvents(ctx, s.client, prefix, signal)
		for awaitRetry(ctx) {
			// The client's watches share one gRPC stream, which keeps the login that it began
			// with. That may be what failed, so this watch goes on with a stream of its own.
			watcher := clientv3.NewWatcher(s.client)
			s.forwardEvents(ctx, watcher, prefix, signal)
			watcher.Close()
		}
	})
	return signal
}

// forwardEvents signals each event of one etcd watch, until that watch ends.
func (s *etcdStore) forwardEvents(ctx context.Context, watcher clientv3.Watcher, prefix string, signal chan<- struct{}) {
	replies := watcher.Watch(ctx, s.dataPrefix+prefix, clientv3.WithPrefix(), clientv3.WithCreatedNotify())
	for reply := range replies {
		if reply.Err() == nil {
			select {
			case signal <- struct{}{}:
			default: // a signal is already waiting
			}
		}
	}
}
