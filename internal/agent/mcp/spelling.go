package mcp

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/google/jsonschema-go/jsonschema"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// otherKeys are what other tools call our arguments, without case or punctuation.
var otherKeys = map[string][]string{
	"command":            {"cmd", "args", "argv"},
	"code":               {"source", "script"},
	"language":           {"lang", "runtime"},
	"cwd":                {"dir", "directory", "folder", "workdir", "workingdir", "workingdirectory", "path"},
	"env":                {"envs", "environment"},
	"path":               {"file", "filename"},
	"ecosystem":          {"installer", "manager", "packagemanager", "language"},
	"start_line":         {"offset", "line", "viewrange"},
	"line_count":         {"limit", "lines", "endline"},
	"sandbox_session_id": {"session", "sessionid", "sandbox", "sandboxid"},
	"input":              {"stdin"},
}

// neverIgnored are the keys that say for whom, where, on what or whether a job runs, or that a write keeps what is there.
// A tool that lacks one refuses it.
var neverIgnored = []string{"user", "as", "group", "groups", "cwd", "image", "env", "stdin", "dryrun", "append", "mode"}

// misspelt returns the argument that an unknown key was probably meant to be, or "".
// To ignore such a key could run a job in another folder or sandbox, or with no time limit.
func misspelt(key string, schema *jsonschema.Schema, given arguments) string {
	const maxKeyBytes = 64
	if len(key) > maxKeyBytes {
		return ""
	}
	names, words := slices.Sorted(maps.Keys(schema.Properties)), wordsOf(key)
	bare := strings.Join(words, "")
	for _, name := range names {
		if isTypo(bare, strings.ReplaceAll(name, "_", "")) || slices.Contains(otherKeys[name], bare) {
			return name
		}
	}
	// A word in common is weaker evidence, and counts only if the argument was left out.
	for _, name := range names {
		if given[name] == nil && slices.ContainsFunc(wordsOf(name), func(word string) bool {
			return word != "id" && slices.ContainsFunc(words, func(w string) bool { return w == word || len(word) > 4 && isTypo(w, word) })
		}) {
			return name
		}
	}
	return ""
}

var wordPattern = regexp.MustCompile(`[A-Z]+[a-z]*|[a-z]+`)

// wordsOf splits snake_case, kebab-case and camelCase alike.
func wordsOf(key string) []string {
	words := wordPattern.FindAllString(key, -1)
	for i := range words {
		words[i] = strings.ToLower(words[i])
	}
	return words
}

// isTypo allows a long name two wrong letters, and a short one a wrong letter or its own in another order.
func isTypo(typed, name string) bool {
	distance := levenshtein.ComputeDistance(typed, name)
	letters := func(s string) []rune { return slices.Sorted(slices.Values([]rune(s))) }
	return distance <= 1 || distance == 2 && (len(name) > 6 || slices.Equal(letters(typed), letters(name)))
}

// Each group has the usual names of one language or ecosystem. The fleet's own comes first.
var (
	languageNames = [][]string{
		{"python", "python3", "py", "py3", "ipython"},
		{"node", "nodejs", "node.js", "javascript", "js"},
		{"bash", "sh", "shell"},
	}
	ecosystemNames = [][]string{
		{wire.EcosystemPython, "python3", "py", "pip", "pip3", "pypi", "uv"},
		{wire.EcosystemNode, "nodejs", "node.js", "javascript", "js", "typescript", "ts", "npm", "pnpm", "yarn"},
		{wire.EcosystemGo, "golang"},
		{wire.EcosystemCargo, "rust", "crates", "crates.io"},
	}
)

// useFleetNames replaces the usual names of languages and installers, so that the guard judges what was meant.
func (c *call) useFleetNames(ctx context.Context, args arguments) error {
	if name := args.text("ecosystem"); name != "" {
		args.setText("ecosystem", fleetName(name, ecosystemNames, nil))
	}
	name := args.text("language")
	if name == "" {
		return nil
	}
	all, err := c.fleet.offer(ctx, "")
	if err != nil {
		return err
	}
	var offered []string
	for _, p := range c.narrow(all).profiles {
		offered = append(offered, p.Capabilities.Languages...)
	}
	args.setText("language", fleetName(name, languageNames, offered))
	return nil
}

// fleetName prefers a name that is on offer, since an operator may give a runtime any name.
func fleetName(given string, groups [][]string, offered []string) string {
	name := strings.ToLower(strings.TrimSpace(given))
	var same []string
	if i := slices.IndexFunc(groups, func(group []string) bool { return slices.Contains(group, name) }); i >= 0 {
		same = groups[i]
	}
	for _, candidate := range slices.Concat([]string{given, name}, same) {
		if slices.Contains(offered, candidate) {
			return candidate
		}
	}
	if same != nil {
		return same[0]
	}
	return name
}
