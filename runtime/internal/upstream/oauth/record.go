package oauth

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"golang.org/x/oauth2"

	"github.com/meshlite/meshlite/store"
	"github.com/meshlite/meshlite/tool"
)

// renewalMargin is how long before its expiry a token is renewed, or half of its life if that is less.
const renewalMargin = time.Minute

// A tokenRecord is an access token with what is needed to refresh it, as the store keeps them.
// It is immutable once shared.
type tokenRecord struct {
	AccessToken  string    `json:"accessToken"`
	RefreshToken string    `json:"refreshToken,omitempty"`
	Expiry       time.Time `json:"expiry,omitzero"`
	RenewAt      time.Time `json:"renewAt,omitzero"`

	TokenURL  string           `json:"tokenUrl"`
	AuthStyle oauth2.AuthStyle `json:"authStyle"`
	Resource  string           `json:"resource"`
	Scopes    []string         `json:"scopes,omitempty"`
	ClientID  string           `json:"clientId"`
	// RepeatScopes says that the provider wants the scopes again with each refresh.
	RepeatScopes bool `json:"repeatScopes,omitempty"`
	// ClientSecret is stored only if a login registered the client.
	ClientSecret string `json:"clientSecret,omitempty"`

	// version is that of the store's entry that the record was read or refreshed from.
	version uint64
	// generation is the manager's generation when the record was read.
	generation uint64
	// unsaved says that the record has been refreshed, and that the store lacks the result.
	unsaved bool
}

func (r *tokenRecord) isRenewalDue() bool { return hasPassed(r.RenewAt) }
func (r *tokenRecord) isExpired() bool    { return hasPassed(r.Expiry) }

func hasPassed(t time.Time) bool { return !t.IsZero() && time.Now().After(t) }

// isCurrent reports whether the record needs no renewal. Rejected, if not nil, is the token of
// a request that the server turned down, and is empty if the request had none.
func (r *tokenRecord) isCurrent(rejected *string) bool {
	if r == nil || r.isRenewalDue() {
		return false
	}
	if rejected == nil {
		return true
	}
	return r.AccessToken != "" && r.AccessToken != *rejected
}

// withToken returns a copy of the record that has a new token.
func (r *tokenRecord) withToken(token *oauth2.Token) *tokenRecord {
	updated := *r
	updated.AccessToken = token.AccessToken
	updated.RefreshToken = token.RefreshToken
	updated.Expiry = token.Expiry
	updated.RenewAt = time.Time{}
	if !token.Expiry.IsZero() {
		margin := min(renewalMargin, time.Until(token.Expiry)/2)
		updated.RenewAt = token.Expiry.Add(-margin)
	}
	return &updated
}

func (a *Account) recordKey() string { return recordPrefix + a.id }

// load brings the account's record up to date with the store, and returns it. The record is
// empty if the store has none, or has one that cannot be read.
func (a *Account) load(ctx context.Context) (*tokenRecord, error) {
	select {
	case a.storeLock <- struct{}{}:
		defer func() { <-a.storeLock }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	generation := a.manager.generation.Load()
	entry, err := a.manager.store.Get(ctx, a.recordKey())
	if err != nil {
		return nil, fmt.Errorf("read the stored token: %w", err)
	}
	var record tokenRecord
	held := a.record.Load()
	heldIsNewer := held != nil && held.unsaved && held.version == entry.Version
	if heldIsNewer {
		record = *held
	} else if err := json.Unmarshal(entry.Value, &record); err != nil {
		record = tokenRecord{}
	}
	record.version = entry.Version
	record.generation = generation
	a.record.Store(&record)
	return &record, nil
}

// reloadIfChanged reads the record again if it may have changed. While the store is unavailable,
// the one in memory stays in use.
func (a *Account) reloadIfChanged(ctx context.Context) {
	record := a.record.Load()
	if record == nil || a.cfg.Unattended {
		return
	}
	if record.generation == a.manager.generation.Load() || a.loadFailure.isRecent() {
		return
	}
	bounded, cancel := context.WithTimeout(ctx, maxCallDelay)
	defer cancel()
	if _, err := a.load(bounded); err != nil && ctx.Err() == nil {
		a.loadFailure.setNow()
	}
}

// saveRefreshed makes a refreshed record the account's, even if it cannot be stored. If a login or
// a logout came in between, that wins: it then does nothing, and returns nil.
func (a *Account) saveRefreshed(record tokenRecord) error {
	a.storeLock <- struct{}{}
	defer func() { <-a.storeLock }()
	batch := a.putBatch(&record)
	batch.If = []store.Condition{{Key: a.recordKey(), Version: record.version}}
	version, err := a.manager.apply(a.manager.ctx, batch)
	if tool.CodeOf(err) == tool.Conflict {
		return nil
	}
	record.unsaved = err != nil
	if err == nil {
		record.version = version
	}
	a.record.Store(&record)
	return err
}

// saveLogin stores a login's record over any other, and the other values with it. Accounts find it
// as they would another replica's.
func (a *Account) saveLogin(ctx context.Context, record *tokenRecord, others []store.Put) error {
	batch := a.putBatch(record)
	batch.Put = append(batch.Put, others...)
	_, err := a.manager.apply(ctx, batch)
	return err
}

func (a *Account) putBatch(record *tokenRecord) store.Batch {
	value, _ := json.Marshal(record) // Only a time past the year 9999 would fail to encode.
	return store.Batch{Put: []store.Put{{Key: a.recordKey(), Value: value}}}
}
