package tasks

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/meshlite/meshlite/internal/backoff"
	"github.com/meshlite/meshlite/internal/rawjson"
	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// The prefixes in the store for idempotency keys. Each is followed by the id from keyID.
const (
	keyRecordPrefix = "key/record/"
	keyExpiryPrefix = "key/expiry/" // see expiryEntry
)

const (
	// firstCallPollInterval is how often a repeated call looks for the result of a first call
	// that is running on another replica.
	firstCallPollInterval = 50 * time.Millisecond
	// keyResultTimeout bounds the storing of a keyed call's result. It outlasts an election in etcd.
	keyResultTimeout = 2 * storeTimeout
	// lateWriteWindow is how long after it seemed to fail a write may still reach the store.
	lateWriteWindow = time.Minute
)

// A keyRecord is what is stored for an idempotency key. It is written before the first call
// with the key runs, and again with how that call ended.
type keyRecord struct {
	RequestDigest string `json:"request"`
	// Incarnation runs the first call.
	Incarnation string `json:"runner"`
	// Nonce is random, so that an incarnation can recognize a write of its own.
	Nonce string `json:"claim,omitempty"`
	// Tenant is the one on whose behalf the call was made, and with which the record is erased.
	Tenant  string    `json:"tenant,omitempty"`
	Expires time.Time `json:"expires"`
	Done    bool      `json:"done,omitempty"`
	Result  []byte    `json:"result,omitempty"`
	ResultSummary

	id      string
	version uint64 // in the store; zero if there is no record
}

func (r *keyRecord) madeTask() bool { return r.Type == tool.Task && r.err() == nil }

func (r *keyRecord) askedForInput() bool { return r.Type == tool.InputRequired && r.err() == nil }

// serveKeyed serves a keyed call if its key is free. Otherwise it returns the result of the first
// call with that key, for which it waits if need be.
func (m *Manager) serveKeyed(ctx context.Context, call *tool.Call, serve tool.Handler) (tool.Result, error) {
	id := keyID(call)
	digest := requestDigest(call)
	repeatAge := takeRepeatAge(call)
	call.IdempotencyKey = "" // it is handled here, and travels no further
	unlock, err := m.lockKey(ctx, id)
	if err != nil {
		return tool.Result{}, err
	}
	defer func() { unlock() }()

	for {
		stored, err := m.loadKey(ctx, id)
		if err != nil {
			return tool.Result{}, unreadableKeyError(err)
		}
		free, err := m.isKeyFree(ctx, stored)
		if err != nil {
			return tool.Result{}, unreadableKeyError(err)
		}
		switch {
		case free && repeatAge >= m.cfg.Limits.Retention:
			return tool.Result{}, tool.Errorf(tool.Crashed, tool.Unknown, "the call was first sent longer ago than this node keeps results (limits.retention), and is not run again")
		case free:
			reserved, err := m.reserveKey(ctx, stored, digest, call.Caller.Principal().Tenant)
			if isConflict(err) {
				continue // another replica came first
			}
			if err != nil {
				return tool.Result{}, err
			}
			result, err := serve(ctx, call)
			reserved.Done = true
			reserved.Result = result.JSON
			reserved.ResultSummary = summarize(result, err)
			if m.finishKey(ctx, reserved) != nil {
				unlockWhenStored := unlock
				unlock = func() {}
				m.finishKeyInBackground(ctx, reserved, unlockWhenStored)
			}
			return result, err
		case stored.RequestDigest != digest:
			return tool.Result{}, tool.Errorf(tool.Conflict, tool.NotRun, "the idempotency key was used for a call to another tool, or with other arguments")
		case stored.Done:
			return tool.Result{JSON: stored.Result, Type: stored.Type, IsError: stored.IsError}, stored.err()
		default:
			if err := m.awaitFirstCall(ctx, stored); err != nil {
				return tool.Result{}, err
			}
		}
	}
}

// unreadableKeyError is the error of a call whose key could not be looked up. The outcome is
// unknown, since the key stands for all the calls that have it, and an earlier one may have run.
func unreadableKeyError(err error) error {
	const preamble = "the idempotency key could not be read, so a call with it may have run: "
	failure, ok := errors.AsType[*tool.Error](err)
	if !ok {
		return tool.Errorf(tool.Unavailable, tool.Unknown, preamble+"%w", err)
	}
	return &tool.Error{Code: failure.Code, Outcome: tool.Unknown, Message: preamble + failure.Message, Cause: err}
}

// keyID identifies a call's idempotency key. Each caller has keys of its own.
func keyID(call *tool.Call) string {
	scoped := fmt.Appendf(nil, "%q %q", call.Caller.Owner(), call.IdempotencyKey)
	return fmt.Sprintf("%.20x", sha256.Sum256(scoped))
}

// RepeatAgeKey says, in the _meta of a keyed call, that the call may have been sent before, and how
// many milliseconds ago. A node that may have forgotten it since does not take it for new.
const RepeatAgeKey = "meshlite/repeatAgeMs"

// takeRepeatAge removes the age from a call that is a repeat, and returns it. Otherwise it returns zero.
func takeRepeatAge(call *tool.Call) time.Duration {
	milliseconds, err := strconv.ParseInt(string(rawjson.Get(call.Meta, RepeatAgeKey)), 10, 64)
	if err != nil {
		return 0
	}
	call.Meta = rawjson.Delete(call.Meta, RepeatAgeKey)
	return time.Duration(milliseconds) * time.Millisecond
}

// requestDigest identifies a call's address and arguments. It is the same for arguments that
// differ only in spacing and key order, since a client that retries may encode them anew.
func requestDigest(call *tool.Call) string {
	arguments := []byte(call.Arguments)
	if len(arguments) == 0 || string(arguments) == "null" {
		arguments = []byte("{}")
	}
	hash := sha256.New()
	text := bufio.NewWriterSize(hash, 512)
	fmt.Fprintf(text, "%q ", call.Route.Address)
	// Stored digests have a null with spaces around it as it was sent, like invalid JSON.
	isNull := bytes.HasPrefix(bytes.TrimSpace(arguments), []byte("null"))
	if isNull || !rawjson.WriteCanonical(text, arguments) {
		_, _ = text.Write(arguments)
	}
	_ = text.Flush() // A hash takes every write.
	return fmt.Sprintf("%.20x", hash.Sum(nil))
}

// lockKey lets one call with a key go on at a time on this node.
func (m *Manager) lockKey(ctx context.Context, id string) (unlock func(), err error) {
	for {
		m.mu.Lock()
		unlocked, taken := m.lockedKeys[id]
		if !taken {
			unlocked = make(chan struct{})
			m.lockedKeys[id] = unlocked
		}
		m.mu.Unlock()
		if !taken {
			return func() { m.unlockKey(id) }, nil
		}
		select {
		case <-unlocked:
		case <-ctx.Done():
			return nil, tool.Interrupted(ctx, tool.Unknown)
		}
	}
}

func (m *Manager) unlockKey(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	close(m.lockedKeys[id])
	delete(m.lockedKeys, id)
}

// isKeyFree reports whether a key may start a call. A key that made a task is taken for as long
// as that task is kept.
func (m *Manager) isKeyFree(ctx context.Context, record *keyRecord) (bool, error) {
	if !record.madeTask() {
		expiredOrAbsent := !time.Now().Before(record.Expires)
		return expiredOrAbsent || m.isOrphan(record), nil
	}
	task, err := m.Load(ctx, rawjson.GetString(record.Result, "taskId"))
	if errors.Is(err, ErrGone) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	return task.expired(), nil
}

// reserveKey replaces a free key's record with one for a call that is about to run. The error is
// a conflict if the record has changed since it was read.
func (m *Manager) reserveKey(ctx context.Context, free *keyRecord, digest, tenant string) (*keyRecord, error) {
	record := &keyRecord{
		RequestDigest: digest,
		Incarnation:   m.cfg.Incarnation,
		Nonce:         rand.Text(),
		Tenant:        tenant,
		id:            free.id,
		version:       free.version,
	}
	deadline, _ := ctx.Deadline()
	err := m.saveKey(ctx, record, deadline)
	if err != nil && !isConflict(err) {
		m.addOrphan(record)
		return nil, tool.Errorf(tool.CodeOf(err), tool.NotRun, "the idempotency key could not be recorded: %w", err)
	}
	return record, err
}

// awaitFirstCall waits a moment for the replica that runs the first call with a key. It returns
// nil if the record is to be read again, and an error if that call's result is lost.
func (m *Manager) awaitFirstCall(ctx context.Context, record *keyRecord) error {
	alive, err := m.cfg.Alive(ctx, record.Incarnation)
	if err != nil {
		return unreadableKeyError(err)
	}
	// This incarnation cannot be running the first call, which would hold the key's lock.
	if alive && record.Incarnation != m.cfg.Incarnation {
		if !backoff.Sleep(ctx, firstCallPollInterval) {
			return tool.Interrupted(ctx, tool.Unknown)
		}
		return nil
	}
	latest, err := m.loadKey(ctx, record.id)
	if err != nil {
		return unreadableKeyError(err)
	}
	if latest.version != record.version {
		return nil // the call finished just before its incarnation ended
	}
	return tool.Errorf(tool.Crashed, tool.Unknown, "the first call with this idempotency key was cut short before its end was stored, and is not run again")
}

// finishKeyInBackground goes on storing how a keyed call ended, and then unlocks the key. The reply
// waits for that, but not past the end of ctx.
func (m *Manager) finishKeyInBackground(ctx context.Context, record *keyRecord, unlock func()) {
	// The originals go to the caller, who may change them.
	record.Result = bytes.Clone(record.Result)
	if record.RPCError != nil {
		record.RPCError = new(*record.RPCError)
	}
	if record.Failure != nil {
		record.Failure = new(*record.Failure)
	}
	done := make(chan struct{})
	m.spawn(func() {
		defer close(done)
		defer unlock()
		m.retryFinishKey(record)
	})
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// retryFinishKey tries finishKey for up to keyResultTimeout.
func (m *Manager) retryFinishKey(record *keyRecord) {
	ctx, cancel := context.WithTimeout(context.Background(), keyResultTimeout)
	defer cancel()
	delays := backoff.Backoff{First: 50 * time.Millisecond, Max: time.Second}
	for {
		err := m.finishKey(ctx, record)
		switch {
		case err == nil:
			return
		case isConflict(err):
			return // an earlier write that seemed to fail got through
		case ctx.Err() != nil || m.ctx.Err() != nil || errors.Is(err, store.ErrDamaged):
			m.cfg.Log.Error("the end of a keyed call could not be stored", "error", err)
			if record.notRun() {
				m.addOrphan(record)
			}
			return
		case isUnstorable(err):
			failure := tool.Errorf(tool.CodeOf(err), tool.Unknown, "the first call with this idempotency key ran, but the store cannot hold its result")
			record.Result = nil
			record.ResultSummary = ResultSummary{Failure: failure}
		}
		time.Sleep(delays.Next())
	}
}

// finishKey writes the record of a call that has ended. A call that did not run, or that asked
// for input, frees its key instead.
func (m *Manager) finishKey(ctx context.Context, record *keyRecord) error {
	if record.notRun() || record.askedForInput() {
		return m.freeKey(ctx, record)
	}
	end := time.Now()
	if record.madeTask() {
		end = end.Add(m.cfg.Limits.TaskTimeout)
	}
	return m.saveKey(ctx, record, end)
}

// loadKey reads a key's record. If there is none, it returns an empty one.
func (m *Manager) loadKey(ctx context.Context, id string) (*keyRecord, error) {
	entry, err := m.cfg.Store.Get(ctx, keyRecordPrefix+id)
	record := &keyRecord{id: id, version: entry.Version}
	if err != nil || entry.Version == 0 {
		return record, err
	}
	err = decodeEntry(entry, record)
	return record, err
}

// saveKey writes a key's record, if nobody else has written it since it was read. end is the
// latest time at which its call can end, and the record is kept for limits.retention after that.
func (m *Manager) saveKey(ctx context.Context, record *keyRecord, end time.Time) error {
	record.Expires = end.Add(m.cfg.Limits.Retention).UTC()
	value, err := json.Marshal(record)
	if err != nil {
		return tool.Errorf(tool.Invalid, tool.Unknown, "the tool's error holds invalid JSON: %w", err)
	}
	key := keyRecordPrefix + record.id
	version, err := m.cfg.Store.Apply(ctx, store.Batch{
		If:  []store.Condition{{Key: key, Version: record.version}},
		Put: []store.Put{{Key: key, Value: value}, expiryEntry(keyExpiryPrefix, record.Expires, record.id)},
	})
	if err != nil {
		return err
	}
	record.version = version
	return nil
}

func (m *Manager) freeKey(ctx context.Context, record *keyRecord) error {
	return m.deleteIfUnchanged(ctx, keyRecordPrefix+record.id, record.version)
}

// An orphanedKey is a key's record that may be in the store although its call did not run,
// because a write failed or seemed to. Left there, it would pass for a call that was cut short.
type orphanedKey struct {
	id    string
	since time.Time
}

// addOrphan has the upkeep remove a record. If there are too many orphans it does not, and later
// calls with the key fail with an unknown outcome, which is safe.
func (m *Manager) addOrphan(record *keyRecord) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.orphans) < m.cfg.Limits.Tasks {
		m.orphans[record.Nonce] = orphanedKey{id: record.id, since: time.Now()}
	}
	select {
	case m.orphanAdded <- struct{}{}:
	default:
	}
}

func (m *Manager) isOrphan(record *keyRecord) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, found := m.orphans[record.Nonce]
	return found
}

// freeOrphans removes the orphaned records, so that other incarnations find their keys free too.
func (m *Manager) freeOrphans() error {
	m.mu.Lock()
	orphans := maps.Clone(m.orphans)
	m.mu.Unlock()
	for nonce, orphan := range orphans {
		record, err := m.loadKey(m.ctx, orphan.id)
		inStore := err == nil && record.Nonce == nonce
		if inStore {
			err = m.freeKey(m.ctx, record)
		}
		if err != nil && !isConflict(err) && !isDamaged(err) {
			return err
		}
		if inStore || time.Since(orphan.since) > lateWriteWindow {
			m.mu.Lock()
			delete(m.orphans, nonce)
			m.mu.Unlock()
		}
	}
	return nil
}
