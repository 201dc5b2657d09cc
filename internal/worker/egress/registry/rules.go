package registry

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// Rules say which packages may be fetched.
type Rules struct {
	// Permits returns an error that names the rule, if one refuses the package. Nil permits all.
	Permits func(ecosystem, name string) error
	// MinAge withholds younger releases. Zero withholds none.
	MinAge time.Duration
	// Strict makes MinAge withhold releases that have no date, too.
	Strict bool
}

var errUndated = errors.New("package_install.min_age cannot be checked because the registry gives no dates for it, and strict is set")

func (r Rules) checkName(ecosystem, name string) error {
	if r.Permits == nil {
		return nil
	}
	return r.Permits(ecosystem, name)
}

func (r Rules) needDates() bool { return r.MinAge > 0 }

// checkAge takes the zero time for no date.
func (r Rules) checkAge(published time.Time) error {
	switch {
	case !r.needDates():
		return nil
	case published.IsZero() && r.Strict:
		return errUndated
	case !published.IsZero() && time.Since(published) < r.MinAge:
		return fmt.Errorf("it was published at %s, more recently than package_install.min_age (%s) permits",
			published.UTC().Format(time.RFC3339), r.MinAge)
	}
	return nil
}

func (r Rules) oldEnough(published time.Time) bool { return r.checkAge(published) == nil }

// checkAny refuses a package whose releases are all withheld.
func (r Rules) checkAny(releases []release) error {
	switch {
	case len(releases) == 0, slices.ContainsFunc(releases, func(rel release) bool { return r.oldEnough(rel.published) }):
		return nil
	case slices.ContainsFunc(releases, func(rel release) bool { return !rel.published.IsZero() }):
		return fmt.Errorf("it has no release as old as package_install.min_age (%s)", r.MinAge)
	}
	return errUndated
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
