package dashboard

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

const (
	journalPageSize = 50
	maxTokenRows    = 200
)

// A journalPage is some of the journal's records, the newest first.
type journalPage[Record any] struct {
	Records []Record `json:"records"`
	// Older is the "before" of the next page, or "" if this is the last.
	Older string `json:"older,omitempty"`
}

// A journalQuery is what the views of the journal share of a request's parameters.
type journalQuery struct {
	since, until time.Time
	before       uint64 // a call's sequence number, or an event's time in microseconds
}

func readJournalQuery(r *http.Request) (journalQuery, error) {
	var query journalQuery
	var err error
	for name, bound := range map[string]*time.Time{"since": &query.since, "until": &query.until} {
		if text := r.FormValue(name); text != "" {
			*bound, err = time.Parse(time.RFC3339, text)
			if err != nil {
				return query, fmt.Errorf("%q is not a date and time, as %s must be", text, name)
			}
		}
	}
	if text := r.FormValue("before"); text != "" {
		query.before, err = strconv.ParseUint(text, 10, 63)
		if err != nil {
			return query, errors.New("the address names no page of the journal")
		}
	}
	return query, nil
}

// typedPattern takes what has a "*" as a pattern, and anything else as a part to look for.
func typedPattern(typed string) string {
	typed = strings.TrimSpace(typed)
	if typed == "" || strings.Contains(typed, "*") {
		return typed
	}
	return "**" + typed + "**"
}

func (d *Dashboard) calls(r *http.Request) (journalPage[runtime.CallRecord], error) {
	page := journalPage[runtime.CallRecord]{Records: []runtime.CallRecord{}}
	query, err := readJournalQuery(r)
	if err != nil {
		return page, err
	}
	calls, err := d.node.Calls(r.Context(), runtime.CallFilter{
		Address: typedPattern(r.FormValue("address")),
		Caller:  typedPattern(r.FormValue("caller")),
		Status:  r.FormValue("status"),
		Since:   query.since,
		Until:   query.until,
		Before:  query.before,
		Limit:   journalPageSize + 1,
	})
	if len(calls) > journalPageSize {
		calls = calls[1:]
		page.Older = strconv.FormatUint(calls[0].Sequence, 10)
	}
	slices.Reverse(calls)
	page.Records = append(page.Records, calls...)
	return page, err
}

func (d *Dashboard) events(r *http.Request) (journalPage[runtime.Event], error) {
	page := journalPage[runtime.Event]{Records: []runtime.Event{}}
	query, err := readJournalQuery(r)
	if err != nil {
		return page, err
	}
	if query.before != 0 {
		query.until = time.UnixMicro(int64(query.before))
	}
	events, err := d.node.Events(r.Context(), runtime.EventFilter{
		Kind:    typedPattern(r.FormValue("kind")),
		Subject: typedPattern(r.FormValue("subject")),
		Caller:  typedPattern(r.FormValue("caller")),
		Failed:  r.FormValue("status") == "failed",
		Since:   query.since,
		Until:   query.until,
		Limit:   2 * journalPageSize,
	})
	slices.Reverse(events)
	// Events are paged by their times, so a page must not end between two that have the same.
	end := min(len(events), journalPageSize)
	for end < len(events) && events[end].Time.Equal(events[end-1].Time) {
		end++
	}
	if end < len(events) || len(events) == 2*journalPageSize {
		page.Older = strconv.FormatInt(events[end-1].Time.UnixMicro(), 10)
	}
	page.Records = append(page.Records, events[:end]...)
	return page, err
}

// A tokenReport adds up the journal's calls to models. Its lists have the largest first.
type tokenReport struct {
	Total    tokenUse   `json:"total"`
	ByModel  []tokenUse `json:"byModel"`
	ByCaller []tokenUse `json:"byCaller"` // for each pair of a caller and a model
	// Omitted counts the rows that the lists had no room for. Total includes them.
	Omitted int `json:"omitted"`
	// Partial says that the journal may have dropped calls of the period.
	Partial bool `json:"partial"`
}

type tokenUse struct {
	tokenUser
	Calls  int   `json:"calls"`
	Input  int64 `json:"input"`
	Output int64 `json:"output"`
}

type tokenUser struct {
	Model string `json:"model,omitempty"`
	// Caller is whom the calls were made for, and so whose budget they count against.
	Caller tool.Identity `json:"caller,omitempty"`
	Tenant string        `json:"tenant,omitempty"`
}

func (u tokenUse) with(call *runtime.CallRecord) tokenUse {
	u.Calls++
	u.Input += int64(call.InputTokens)
	u.Output += int64(call.OutputTokens)
	return u
}

// A tokenTally adds up calls by who made them, or to which model.
type tokenTally map[tokenUser]tokenUse

func (t tokenTally) add(user tokenUser, call *runtime.CallRecord) {
	use := t[user].with(call)
	use.tokenUser = user
	t[user] = use
}

func (t tokenTally) largest() []tokenUse {
	rows := slices.AppendSeq([]tokenUse{}, maps.Values(t))
	slices.SortFunc(rows, func(a, b tokenUse) int {
		return cmp.Or(cmp.Compare(b.Input+b.Output, a.Input+a.Output), cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Caller, b.Caller), cmp.Compare(a.Model, b.Model))
	})
	return rows[:min(len(rows), maxTokenRows)]
}

func (d *Dashboard) tokens(r *http.Request) (tokenReport, error) {
	var report tokenReport
	query, err := readJournalQuery(r)
	if err != nil {
		return report, err
	}
	calls, err := d.node.Calls(r.Context(), runtime.CallFilter{UsedTokens: true, Since: query.since, Limit: -1})
	if err != nil {
		return report, err
	}
	byModel, byCaller := tokenTally{}, tokenTally{}
	for i := range calls {
		call := &calls[i]
		report.Total = report.Total.with(call)
		byModel.add(tokenUser{Model: call.Address}, call)
		byCaller.add(tokenUser{Model: call.Address, Caller: cmp.Or(call.OnBehalfOf, call.Caller), Tenant: call.Tenant}, call)
	}
	report.ByModel = byModel.largest()
	report.ByCaller = byCaller.largest()
	report.Omitted = len(byModel) - len(report.ByModel) + len(byCaller) - len(report.ByCaller)
	report.Partial, err = d.hasDroppedCallsSince(r, query.since)
	return report, err
}

// hasDroppedCallsSince reports whether the journal has calls, but neither the node's first nor one from before a time.
func (d *Dashboard) hasDroppedCallsSince(r *http.Request, since time.Time) (bool, error) {
	latest, err := d.node.Calls(r.Context(), runtime.CallFilter{Limit: 1})
	if err != nil || len(latest) == 0 {
		return false, err
	}
	if !since.IsZero() {
		earlier, err := d.node.Calls(r.Context(), runtime.CallFilter{Until: since, Limit: 1})
		if err != nil || len(earlier) > 0 {
			return false, err
		}
	}
	first, err := d.node.Calls(r.Context(), runtime.CallFilter{Before: 2, Limit: 1})
	return len(first) == 0, err
}
