package screen

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/go-git/gcfg/v2"
)

// maxGitFileBytes bounds a file of settings or steps. A longer one is left out.
const maxGitFileBytes = 4 << 20

// A setting is one line of a git configuration. Its section and key are in lower case.
type setting struct {
	section, subsection, key, value string
	hasSubsection                   bool
}

// readSettings returns the settings of a file, and whether that was all of it.
func readSettings(path string) (settings []setting, whole bool) {
	content, ok := readSmall(path, maxGitFileBytes)
	// The parser stops at a byte that is not UTF-8, which git takes, as in a name in Latin-1.
	text := bytes.ToValidUTF8(content, []byte(string(unicode.ReplacementChar)))
	err := gcfg.ReadWithOptions(bytes.NewReader(text), gcfg.WithCallback(func(e gcfg.Event) error {
		if e.BlankValue {
			e.Value = "true"
		}
		if e.Key != "" {
			settings = append(settings, setting{strings.ToLower(e.Section), e.Subsection, strings.ToLower(e.Key), e.Value, e.HasSubsection})
		}
		return nil
	}))
	return settings, ok && err == nil
}

// name is the setting's name as `git config` takes it.
func (s setting) name() string {
	if s.hasSubsection {
		return s.section + "." + s.subsection + "." + s.key
	}
	return s.section + "." + s.key
}

// kind is the name with a star for any subsection.
func (s setting) kind() string {
	s.subsection = "*"
	return s.name()
}

// plainSettings cannot name a program, or a file of further settings, whatever their value.
var plainSettings = strings.Fields(`
	core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase core.precomposeunicode
	core.symlinks core.autocrlf core.eol core.safecrlf core.quotepath core.abbrev core.sparsecheckout core.sparsecheckoutcone
	extensions.objectformat extensions.refstorage extensions.worktreeconfig extensions.relativeworktrees index.sparse
	user.name user.email init.defaultbranch color.ui gc.auto lfs.repositoryformatversion
	pull.rebase pull.ff push.default push.autosetupremote fetch.prune merge.ff merge.conflictstyle rebase.autostash rerere.enabled
	remote.*.fetch remote.*.push remote.*.mirror remote.*.prune remote.*.tagopt remote.*.promisor remote.*.partialclonefilter
	branch.*.merge branch.*.rebase branch.*.description submodule.active submodule.*.active submodule.*.branch submodule.*.ignore`)

// addressSettings hold a repository's address, or a remote's name, in whose place git also takes an address.
var addressSettings = strings.Fields(`
	remote.*.url remote.*.pushurl submodule.*.url branch.*.remote branch.*.pushremote remote.pushdefault extensions.partialclone`)

var (
	// Git runs git-remote-NAME for NAME::ADDRESS, and for a scheme that it does not know.
	helperAddress = regexp.MustCompile(`^[A-Za-z0-9+.-]*:(:|//)`)
	plainScheme   = regexp.MustCompile(`^(https?|ssh|git|git\+ssh|file)://`)
	// ssh would take a user or host with a dash in front for an option.
	optionAddress = regexp.MustCompile(`(^|://|@)\[?(-|%2[dD])`)
)

// harmless reports whether s is known to run no program.
func (s setting) harmless() bool {
	switch kind := s.kind(); {
	case strings.ContainsFunc(s.subsection, unicode.IsControl):
		return false
	case slices.Contains(addressSettings, kind):
		return (plainScheme.MatchString(s.value) || !helperAddress.MatchString(s.value)) &&
			!optionAddress.MatchString(s.value) && !strings.ContainsFunc(s.value, unicode.IsControl)
	case kind == "submodule.*.update":
		return slices.Contains([]string{"checkout", "rebase", "merge", "none"}, s.value)
	default:
		return slices.Contains(plainSettings, kind)
	}
}

var gitEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\t", `\t`, "\b", `\b`)

// formatSettings writes settings afresh, so that git cannot read a line otherwise than it was read here.
func formatSettings(settings []setting) []byte {
	var text []byte
	var last string
	for _, s := range settings {
		header, value := "["+s.section+"]\n", gitEscapes.Replace(s.value)
		if s.hasSubsection {
			header = "[" + s.section + ` "` + gitEscapes.Replace(s.subsection) + "\"]\n"
		}
		if header != last {
			text, last = append(text, header...), header
		}
		if strings.ContainsAny(value, "#;\r") || value != strings.TrimSpace(value) {
			value = `"` + value + `"`
		}
		text = fmt.Appendf(text, "\t%s = %s\n", s.key, value)
	}
	return text
}
