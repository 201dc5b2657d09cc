package e2b

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/agent/gateway/auth"
	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
)

const maxPage = 100

// A listing says which sandboxes to list.
type listing struct {
	states       []string
	metadata     map[string]string
	template     string
	startedAfter time.Time
	// direction is 1 for the oldest first, and else -1. after is the position of the last one of the page before.
	direction, limit int
	after            string
}

func parseListing(q url.Values) (l listing, err error) {
	l = listing{
		states: strings.Split(cmp.Or(strings.Join(q["state"], ","), e2bapi.Running+","+e2bapi.Paused), ","), metadata: map[string]string{},
		template: q.Get("template"), after: q.Get("nextToken"), direction: map[string]int{"": -1, "desc": -1, "asc": 1}[q.Get("order")],
	}
	bad := func(name string) (listing, error) {
		return l, failure(http.StatusBadRequest, "the parameter %s cannot be %.80q", name, q.Get(name))
	}
	l.limit, err = strconv.Atoi(cmp.Or(q.Get("limit"), strconv.Itoa(maxPage)))
	if err != nil || l.limit < 1 || l.limit > maxPage {
		return bad("limit")
	}
	if l.direction == 0 {
		return bad("order")
	}
	if slices.ContainsFunc(l.states, func(s string) bool { return s != e2bapi.Running && s != e2bapi.Paused }) {
		return bad("state")
	}
	if q.Has("startedAfter") && l.startedAfter.UnmarshalText([]byte(q.Get("startedAfter"))) != nil {
		return bad("startedAfter")
	}
	// The SDKs escape each name and value, then make a query of those, and then put that in this one.
	pairs, err := url.ParseQuery(q.Get("metadata"))
	if err != nil {
		return bad("metadata")
	}
	for name := range pairs {
		l.metadata[unescape(name)] = unescape(pairs.Get(name))
	}
	return l, nil
}

func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

func position(s e2bapi.Sandbox) string {
	return fmt.Sprintf("%020d%s", s.StartedAt.UnixMicro(), s.SandboxID)
}

func (l listing) has(s e2bapi.Sandbox) bool {
	for name, want := range l.metadata {
		if value, ok := s.Metadata[name]; !ok || value != want {
			return false
		}
	}
	return slices.Contains(l.states, s.State) && cmp.Or(l.template, s.TemplateID) == s.TemplateID && !s.StartedAt.Before(l.startedAfter) &&
		(l.after == "" || strings.Compare(position(s), l.after) == l.direction)
}

func list(w http.ResponseWriter, r *http.Request, c auth.Caller) error {
	l, err := parseListing(r.URL.Query())
	if err := cmp.Or(onlyParameters(r, "state", "metadata", "template", "startedAfter", "order", "limit", "nextToken"), err); err != nil {
		return err
	}
	profiles, defaultProfile, err := c.Client.Profiles(r.Context())
	if err != nil {
		return err
	}
	if l.template != "" {
		l.template = profileFor(l.template, profiles, defaultProfile)
	}
	sessions, err := c.Client.Sessions(r.Context(), "", c.User)
	if err != nil {
		return err
	}
	found := []e2bapi.Sandbox{}
	for _, info := range sessions {
		if _, ours := profileOf(info.Session); ours && info.Tenure != nil {
			if s := describe(&sandbox{c, &info}, profiles); l.has(s) {
				found = append(found, s)
			}
		}
	}
	slices.SortFunc(found, func(a, b e2bapi.Sandbox) int { return l.direction * strings.Compare(position(a), position(b)) })
	if len(found) > l.limit {
		found = found[:l.limit]
		w.Header().Set(e2bapi.HeaderNextToken, position(found[l.limit-1]))
	}
	return reply(w, http.StatusOK, found)
}
