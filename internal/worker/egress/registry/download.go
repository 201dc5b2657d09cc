package registry

import (
	"cmp"
	"errors"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
)

// A standing says how much is known of a download. Of several readings of its URL, the highest counts.
type standing int

const (
	unknown  standing = iota // no package has this name
	unlisted                 // the package exists, and has no such file
	doubtful                 // the reading was refused by name or version, or could not be checked
	settled                  // it is a release's file
)

// A download is what one reading of a URL comes to. It may go ahead if it is settled and has no refusal.
type download struct {
	standing         standing
	about            egress.Package
	metadata         bool
	refusal, failure error
}

// or returns the reading that counts, which is d if they are equal.
func (d download) or(other download) download {
	if other.standing > d.standing {
		return other
	}
	return d
}

// judgeClaim calls find only if the URL alone does not decide.
func judgeClaim(src *source, c claim, about egress.Package, find func() (entry, error)) download {
	about.Name, about.Version = c.name, c.version
	checkLists := func(name, version string) error {
		if c.forGraph {
			return src.checkName(name)
		}
		return src.checkVersion(name, version)
	}
	switch {
	case c.certain:
		if err := checkLists(c.name, c.version); err != nil || !src.needDates() {
			return download{standing: settled, about: about, metadata: c.metadata, refusal: err}
		}
	case c.name != "":
		if err := src.checkPage(c.page); err != nil {
			return download{standing: doubtful, about: about, refusal: err}
		}
	}

	found, err := find()
	switch {
	case errors.Is(err, errUnlisted):
		return download{standing: unlisted}
	case isMissing(err) && !c.certain:
		return download{standing: unknown}
	case err != nil:
		return download{standing: doubtful, about: about, failure: err}
	}
	about.Name, about.Version = found.name, found.version
	refusal := cmp.Or(checkLists(found.name, found.version), src.checkAge(found.release))
	return download{standing: settled, about: about, metadata: c.metadata, refusal: refusal}
}
