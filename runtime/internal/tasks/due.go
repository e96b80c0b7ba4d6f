package tasks

import (
	"context"
	"time"

	"github.com/meshlite/meshlite/store"
)

// NextDue returns when the tasks in a store next need a manager, or [Never]. It leaves out the
// tasks of the incarnations for which isElsewhere is true, and the runs whose plugin is absent.
func NextDue(ctx context.Context, s store.Store, isElsewhere func(incarnation string) (bool, error), hasPlugin func(name string) bool) (time.Time, error) {
	for _, prefix := range []string{openPrefix, activePrefix} {
		elsewhere := map[string]bool{}
		for entry, err := range store.All(ctx, s, prefix) {
			incarnation := string(entry.Value)
			if err == nil && !elsewhere[incarnation] {
				elsewhere[incarnation], err = isElsewhere(incarnation)
			}
			if err != nil || !elsewhere[incarnation] {
				return time.Now(), err
			}
		}
	}
	duties, err := s.Scan(ctx, cancelPrefix, "", 1)
	if err != nil || len(duties) > 0 {
		return time.Now(), err
	}

	next := Never
	consider := func(due time.Time) {
		if due.Before(next) {
			next = due
		}
	}
	for _, prefix := range []string{taskExpiryPrefix, keyExpiryPrefix} {
		first, err := s.Scan(ctx, prefix, "", 1)
		if err != nil {
			return time.Now(), err
		}
		if len(first) > 0 {
			consider(parseTime(first[0].Key[len(prefix):]))
		}
	}
	for after := ""; ; {
		first, err := s.Scan(ctx, duePrefix, after, 1)
		if err != nil || len(first) == 0 {
			return next, err
		}
		queue, due := parseDueKey(first[0].Key)
		if queue == ordinaryQueue || hasPlugin(queue) {
			consider(due)
		}
		after = max(first[0].Key, duePrefix+queue+"/\xff")
	}
}
