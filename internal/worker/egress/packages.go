package egress

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Filter applies package rules to a registry's own protocol.
type Filter interface {
	// Hosts lists those whose requests must pass through it.
	Hosts() []string
	// Wrap returns what carries one scope's requests to those hosts. next checks
	// the allowlist and the address, adds any credential, follows no redirect,
	// and may be called more than once. Request URLs are absolute.
	Wrap(next http.RoundTripper, report func(Package)) http.RoundTripper
}

// A LinkFollower is a result of Filter.Wrap that also carries requests to the hosts that its registries link to.
type LinkFollower interface {
	// Linked reports whether host is one. To find out, it may ask the registries that are reachable.
	Linked(ctx context.Context, host string, reachable func(host string) bool) bool
}

// A Package is what a Filter made of a request. With none of its last three fields set, it is a download that was let through.
type Package struct {
	Host, Ecosystem, Name string
	// Version and File are set for a download.
	Version, File string
	// Denied names the rule that refused the request, and says why.
	Denied string
	// Withheld names the versions that were left out of an index, and says why.
	Withheld string
	// Failed says why the registry's answer was of no use.
	Failed string
}

func (p Package) title() string {
	return strings.Join(strings.Fields(p.Ecosystem+" package "+p.Name+" "+p.Version), " ")
}

// recordPackage is the report of the scope's Filter.
func recordPackage(s *Scope, p Package) {
	s.jobs.notePackages(func(n *packageNotes) { n.add(p) })
	switch {
	case p.Withheld != "": // most indexes lose a release to min_age, so the audit leaves these out
		return
	case p.Failed != "":
		s.jobs.notify(wire.Notice{Code: wire.NoticeEgressFailed, Message: printable(
			fmt.Sprintf("The registry at %s failed for the %s: %s. The installer may report this as a lack of versions.", p.Host, p.title(), p.Failed))})
		return
	case p.Denied != "":
		host, _ := address.Parse(p.Host) // the notice can do without one
		s.tell(deny(host, rulePackages, p.title()+": "+p.Denied))
	}
	s.audit.pkg(p)
}

// followsLink reports whether a host that is no registry's own must pass through the scope's Filter all the same.
func followsLink(ctx context.Context, s *Scope, host address.Host) bool {
	if s.broker.filter == nil {
		return false
	}
	reachable := func(registry string) bool {
		_, err := s.permitFor(registry)
		return err == nil
	}
	if follower, ok := s.filtered().(LinkFollower); ok && follower.Linked(ctx, host.String(), reachable) {
		return true
	}
	s.jobs.notePackages(func(n *packageNotes) { n.addUnfiltered(host.String()) })
	return false
}

const (
	maxNotedPackages = 2048
	// maxNamed is how many packages, or hosts, a job's notices name.
	maxNamed = 5
)

// packageNotes gathers what is news only once a job has ended.
type packageNotes struct {
	// withheld has the indexes that lost releases, of packages of which nothing was downloaded or refused.
	// The filter never sees a version's pin: this is the trace of one that could not be met.
	withheld []Package
	// answered holds the others' ecosystems and names. The go command reads an index after a download too.
	answered   map[[2]string]bool
	denied     bool
	unfiltered []string
}

func (n *packageNotes) add(p Package) {
	key := [2]string{p.Ecosystem, p.Name}
	n.denied = n.denied || p.Denied != ""
	if p.Failed != "" || n.answered[key] {
		return
	}
	n.withheld = slices.DeleteFunc(n.withheld, func(q Package) bool { return q.Ecosystem == p.Ecosystem && q.Name == p.Name })
	switch {
	case p.Withheld != "":
		n.withheld = append(n.withheld[max(0, len(n.withheld)+1-maxNotedPackages):], p)
	case n.answered == nil:
		n.answered = map[[2]string]bool{key: true}
	case len(n.answered) < maxNotedPackages:
		n.answered[key] = true
	}
}

func (n *packageNotes) addUnfiltered(host string) {
	if len(n.unfiltered) < maxNamed && !slices.Contains(n.unfiltered, host) {
		n.unfiltered = append(n.unfiltered, host)
	}
}

// notices names the last packages, since an installer stops at the one that it cannot find.
func (n *packageNotes) notices() (notices []wire.Notice) {
	unnamed := max(0, len(n.withheld)-maxNamed)
	for _, p := range slices.Backward(n.withheld[unnamed:]) {
		notices = append(notices, wire.Notice{Code: wire.NoticeReleasesWithheld, Message: fmt.Sprintf(
			"Package rules hid releases of the %s from the installer: %s. If it found no matching version, ask for another.", printable(p.title()), printable(p.Withheld))})
	}
	if unnamed > 0 {
		notices = append(notices, wire.Notice{Code: wire.NoticeReleasesWithheld, Message: fmt.Sprintf("Further packages with hidden releases, not listed here: %d.", unnamed)})
	}
	if len(n.unfiltered) > 0 && (n.denied || len(n.withheld) > 0) {
		notices = append(notices, wire.Notice{Code: wire.NoticeHostUnfiltered, Message: fmt.Sprintf(
			"Package rules refused or hid a package, and the job also reached %s, where they are not applied. "+
				"What it installed from there was not checked. An operator can list an index in package_registries.", strings.Join(n.unfiltered, ", "))})
	}
	return notices
}
