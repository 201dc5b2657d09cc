package guard

import (
	"errors"
	"regexp"
	"strconv"
	"strings"

	"deps.dev/util/semver"
	gosemver "golang.org/x/mod/semver"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A versioning is how one ecosystem spells and orders its releases.
type versioning struct {
	system semver.System
	// cut splits a spec or a deny entry into its name and its versions, which are empty if it has none.
	cut func(text string) (name, versions string)
	// pinned returns the one version that a spec's versions leave the installer, or "".
	pinned func(versions string) string
	// parseRange reads the versions of a deny entry.
	parseRange func(versions string) (versionSet, error)
	// examples shows how to deny a release and a range.
	examples string
}

// A versionSet reports whether it holds a version. A range holds the pre-releases that are ordered within it.
type versionSet func(*semver.Version) bool

var versionings = map[string]versioning{
	wire.EcosystemPython: {semver.PyPI, cutPython, pinnedPython, parsePythonRange, `"name==1.2.3" or "name>=1.2,<1.4"`},
	wire.EcosystemNode:   {semver.NPM, cutAt, pinnedSemver, parseNodeRange, `"name@1.2.3" or "name@>=1.2.0 <1.4.0"`},
	wire.EcosystemGo:     {semver.NPM, cutAt, pinnedSemver, parseGoRange, `"host.example/module@v1.2.3" or "host.example/module@>=v1.2.0,<v1.4.0"`},
	wire.EcosystemCargo:  {semver.Cargo, cutAt, pinnedSemver, parseCargoRange, `"name@1.2.3" or "name@>=1.2,<1.4"`},
}

var (
	errNotRange   = errors.New("its versions cannot be read")
	errEmptyRange = errors.New("no version can be in its range")
)

// parse reads the version of one release.
func (v versioning) parse(version string) (*semver.Version, bool) {
	valid := isFullSemver
	if v.system == semver.PyPI {
		valid, version = isPythonVersion, strings.ToLower(version)
	}
	if len(version) > wire.MaxSpecBytes || !valid(version) {
		return nil, false
	}
	parsed, err := v.system.Parse(version)
	return parsed, err == nil
}

var aboveRelease = regexp.MustCompile(`>\s*v?(\d+\.\d+\.)(\d+)([\s,|]|$)`)

func parseConstraint(system semver.System, text string) (versionSet, error) {
	// The library reads >1.2.3 as >=1.2.4, which leaves out the pre-releases between the two.
	text = aboveRelease.ReplaceAllStringFunc(text, func(clause string) string {
		parts := aboveRelease.FindStringSubmatch(clause)
		patch, _ := strconv.ParseUint(parts[2], 10, 63) // the library refuses what overflows
		return ">=" + parts[1] + strconv.FormatUint(patch+1, 10) + "-0" + parts[3]
	})
	constraint, err := system.ParseConstraint(text)
	switch {
	case err != nil:
		return nil, errNotRange
	case constraint.Set().Empty():
		return nil, errEmptyRange
	}
	return constraint.MatchVersionPrerelease, nil
}

// cutAt leaves a scope's @ with the name.
func cutAt(text string) (name, versions string) {
	if i := strings.LastIndexByte(text, '@'); i > 0 {
		return text[:i], text[i+1:]
	}
	return text, ""
}

func pinnedSemver(versions string) string {
	if version := strings.TrimPrefix(versions, "="); isFullSemver(version) {
		return version
	}
	return ""
}

var isFullSemver = whole(`v?` + nodeVersion)

func parseNodeRange(versions string) (versionSet, error) {
	for alternative := range strings.SplitSeq(versions, "||") {
		if strings.TrimSpace(alternative) == "" || strings.Contains(alternative, ",") {
			return nil, errNotRange
		}
	}
	return parseConstraint(semver.NPM, versions)
}

// parseGoRange reads go's own queries, such as v1.2 and <v1.2.3, with commas between those that must all hold.
// Go's versions are ordered as npm's are.
func parseGoRange(versions string) (versionSet, error) {
	queries := strings.Split(strings.ReplaceAll(versions, " ", ""), ",")
	for i, query := range queries {
		version := strings.TrimLeft(query, "<>=")
		if !gosemver.IsValid(version) {
			return nil, errNotRange
		}
		if operator := strings.TrimSuffix(query, version); operator != "" {
			queries[i] = operator + gosemver.Canonical(version)
		}
	}
	return parseConstraint(semver.NPM, strings.Join(queries, " "))
}

// parseCargoRange takes a bare version for that one release, as cargo install does.
func parseCargoRange(versions string) (versionSet, error) {
	switch versions = strings.ReplaceAll(versions, " ", ""); {
	case isCrateVersion(versions):
		return parseConstraint(semver.Cargo, "="+versions)
	case !startsCrateRequirement(versions) || !isCrateRequirement(versions):
		return nil, errNotRange
	}
	return parseConstraint(semver.Cargo, versions)
}
