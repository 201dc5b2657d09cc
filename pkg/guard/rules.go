package guard

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/mod/module"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// NameRule returns a test of one package's name against p's Allow and Deny, as
// the guard applies them to a request's specs. Its error names the rule that
// refuses. An entry that denies only some releases refuses no name.
// It is safe for concurrent use. A nil p has no such rules.
func NameRule(p *wire.InstallPolicy) func(ecosystem, name string) error {
	rules := newPackageRules(p)
	return func(ecosystem, name string) error {
		rule, ok := rules[ecosystem]
		if !ok {
			return errNoRule(ecosystem)
		}
		return rule.checkName(name)
	}
}

// ReleaseRule is NameRule for one release, so it also applies the entries of Deny that have versions.
// If one of those names the package, a version that is empty or cannot be read is refused.
// For Go, name is a module's path.
func ReleaseRule(p *wire.InstallPolicy) func(ecosystem, name, version string) error {
	rules := newPackageRules(p)
	return func(ecosystem, name, version string) error {
		rule, ok := rules[ecosystem]
		if !ok {
			return errNoRule(ecosystem)
		}
		return cmp.Or(rule.checkName(name), rule.checkVersion(rule.releasesOf(name, false), version))
	}
}

// A packageRule is allow and deny, compiled for one ecosystem.
// Its errors point at a deny entry by its index, because the entry may be the very text of a spec.
type packageRule struct {
	ecosystem   string
	versioning  versioning
	allow, deny matcher
	releases    []deniedReleases
}

// deniedReleases is a deny entry that has versions.
type deniedReleases struct {
	index int
	// beneath also matches the packages of a Go module that name matches.
	name, beneath matcher
	holds         versionSet
	// label is what follows a + in the entry, as in torch==2.1+cpu.
	label string
}

func newPackageRules(p *wire.InstallPolicy) map[string]packageRule {
	rules := make(map[string]packageRule, len(grammars))
	for ecosystem := range grammars {
		rules[ecosystem] = newPackageRule(cmp.Or(p, &wire.InstallPolicy{}), ecosystem)
	}
	return rules
}

func newPackageRule(p *wire.InstallPolicy, ecosystem string) packageRule {
	g := grammars[ecosystem]
	r := packageRule{
		ecosystem: ecosystem, versioning: versionings[ecosystem],
		allow: newMatcher(p.Allow, g.same, g.nested), deny: newMatcher(p.Deny, g.alike, g.nested),
	}
	for i, entry := range p.Deny {
		if name, holds, err := parseReleases(ecosystem, entry); err == nil { // or it is a name, or another ecosystem's
			names := []string{name}
			_, label, _ := strings.Cut(entry, "+")
			r.releases = append(r.releases, deniedReleases{i, newMatcher(names, g.alike, false), newMatcher(names, g.alike, g.nested), holds, strings.TrimSpace(label)})
		}
	}
	return r
}

var errNoVersions = errors.New("it is not a name with versions")

// parseReleases reads a deny entry that is a name or a glob, and then versions.
func parseReleases(ecosystem, entry string) (name string, holds versionSet, err error) {
	v := versionings[ecosystem]
	name, versions := v.cut(entry)
	name, versions = strings.TrimSpace(name), strings.TrimSpace(versions)
	if versions == "" || len(entry) > wire.MaxSpecBytes || checkBaseline(name) != nil || !isPattern(ecosystem, name) {
		return "", nil, errNoVersions
	}
	holds, err = v.parseRange(versions)
	return name, holds, err
}

func (r packageRule) checkName(name string) error {
	if at := r.deny.index(name); at >= 0 {
		return fmt.Errorf("it matches package_install.deny[%d]", at)
	}
	if len(r.allow.globs) > 0 && r.allow.index(name) < 0 {
		return errors.New("it is not in package_install.allow")
	}
	return nil
}

// releasesOf returns the entries that deny releases of a package. A spec for Go
// does not say where its module's path ends, so for one every module above it counts.
func (r packageRule) releasesOf(name string, inSpec bool) (entries []deniedReleases) {
	family := name
	if r.ecosystem == wire.EcosystemGo { // m@v2.1.0 means the release of m/v2
		family, _, _ = module.SplitPathVersion(name)
	}
	for _, entry := range r.releases {
		if entry.name.index(name) >= 0 || entry.name.index(family) >= 0 || inSpec && entry.beneath.index(name) >= 0 {
			entries = append(entries, entry)
		}
	}
	return entries
}

func (r packageRule) checkVersion(entries []deniedReleases, version string) error {
	if len(entries) == 0 {
		return nil
	}
	parsed, ok := r.versioning.parse(version)
	if !ok {
		return fmt.Errorf("its version cannot be read, so it may match package_install.deny[%d]", entries[0].index)
	}
	for _, entry := range entries {
		if entry.holds(parsed) {
			return fmt.Errorf("its version matches package_install.deny[%d]", entry.index)
		}
	}
	return nil
}

// checkSpec lets a spec leave the version to the installer only if filtered: the broker then hides the denied releases.
func (r packageRule) checkSpec(spec Spec, filtered bool) error {
	if err := r.checkName(spec.Name); err != nil {
		return err
	}
	entries := r.releasesOf(spec.Name, true)
	_, versions := r.versioning.cut(spec.Text)
	version := r.versioning.pinned(versions)
	if version != "" {
		if err := r.checkVersion(entries, version); err != nil {
			return err
		}
	}
	for _, entry := range entries {
		build, isBuild := r.versioning.parse(version + "+" + entry.label) // which pip would take for that version
		if !filtered && (version == "" || isBuild && entry.holds(build)) {
			return fmt.Errorf("the installer could pick a release that package_install.deny[%d] names, so the spec must pin one version", entry.index)
		}
	}
	return nil
}
