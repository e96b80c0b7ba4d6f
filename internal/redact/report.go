package redact

import "context"

// CollectorKey is the key under which a call's context has its [Collector].
type CollectorKey struct{}

// A Collector learns which secrets to keep out of what is recorded of a call.
type Collector interface {
	// CollectSecrets may keep the slice, and must not change it.
	CollectSecrets(secrets []string)
}

// Report tells whoever records the call of ctx that its error may repeat these secrets.
// The error itself goes to the caller as its tool wrote it.
func Report(ctx context.Context, secrets []string) {
	if collector, ok := ctx.Value(CollectorKey{}).(Collector); ok {
		collector.CollectSecrets(secrets)
	}
}
