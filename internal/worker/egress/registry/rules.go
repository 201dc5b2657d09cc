package registry

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Rules say which packages may be fetched.
type Rules struct {
	// Policy has allow and deny. The zero one permits all.
	Policy wire.InstallPolicy
	// MinAge withholds younger releases. Zero withholds none.
	MinAge time.Duration
	// Strict makes MinAge withhold releases that have no date, too.
	Strict bool
}

var errUndated = errors.New("package_install.min_age cannot be checked because the registry gives no dates for it, and strict is set")

// A judge applies Rules to one ecosystem. Its errors name the rule that refuses.
type judge struct {
	Rules
	ecosystem string
	names     func(ecosystem, name string) error
	releases  func(ecosystem, name, version string) error
}

func newJudge(rules Rules, ecosystem string) judge {
	return judge{Rules: rules, ecosystem: ecosystem, names: guard.NameRule(&rules.Policy), releases: guard.ReleaseRule(&rules.Policy)}
}

func (j judge) needDates() bool { return j.MinAge > 0 }

func (j judge) checkName(name string) error { return j.names(j.ecosystem, name) }

// checkVersion checks the name too.
func (j judge) checkVersion(name, version string) error {
	return j.releases(j.ecosystem, name, version)
}

// checkPage needs no registry, so it also refuses what the registry lacks and an installer would seek elsewhere.
func (j judge) checkPage(p page) error {
	if p.version == "" {
		return j.checkName(p.name)
	}
	return j.checkVersion(p.name, p.version)
}

func (j judge) checkAge(r release) error {
	switch {
	case !j.needDates() || r.dateDeferred:
		return nil
	case r.published.IsZero() && j.Strict:
		return errUndated
	case !r.published.IsZero() && time.Since(r.published) < j.MinAge:
		return fmt.Errorf("it was published at %s, more recently than package_install.min_age (%s) permits",
			r.published.UTC().Format(time.RFC3339), j.MinAge)
	}
	return nil
}

func (j judge) check(name string, r release) error {
	if err := j.checkVersion(name, r.version); err != nil {
		return err
	}
	return j.checkAge(r)
}

// withheld names the versions that the rules refuse, and says whether they leave none. It is empty if they refuse none.
func (j judge) withheld(name string, releases []release) (versions string, all bool) {
	const maxNamed = 3
	var refused []*release
	for i, r := range slices.Backward(releases) { // so that the newest come first with no dates too
		if j.check(name, r) != nil {
			refused = append(refused, &releases[i])
		}
	}
	all = len(refused) > 0 && len(refused) == len(releases)
	slices.SortStableFunc(refused, func(a, b *release) int { return b.published.Compare(a.published) })
	var named []string
	seen := map[string]bool{}
	for _, r := range refused {
		if !seen[r.version] && len(named) < maxNamed {
			named = append(named, fmt.Sprintf("%s (%v)", r.version, j.check(name, *r)))
		}
		seen[r.version] = true
	}
	if more := len(seen) - len(named); more > 0 {
		named = append(named, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(named, ", "), all
}

// liesAboveAllowed reports whether name is only the start of an entry of allow. To find a
// package's module, the go command asks for each such prefix of its path, and needs no answer.
func (j judge) liesAboveAllowed(name string) bool {
	return j.ecosystem == wire.EcosystemGo &&
		slices.ContainsFunc(j.Policy.Allow, func(entry string) bool { return strings.HasPrefix(entry, name+"/") })
}

// named returns the first few packages that deny and allow spell out.
func (j judge) named(limit int) []string {
	var names []string
	for _, entry := range slices.Concat(j.Policy.Deny, j.Policy.Allow) {
		if end := strings.IndexAny(entry[min(1, len(entry)):], "@=<>~! "); end >= 0 {
			entry = entry[:end+1]
		}
		if !strings.Contains(entry, "*") && len(names) < limit {
			names = append(names, entry)
		}
	}
	return names
}

// parseDate returns the zero time for what is not a date. One with no zone is in UTC.
func parseDate(text string) time.Time {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05"} {
		if date, err := time.Parse(layout, text); err == nil {
			return date
		}
	}
	return time.Time{}
}
