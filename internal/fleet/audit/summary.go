package audit

import (
	"slices"
	"strconv"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Summary returns up to limit bytes of what r runs or acts on, and never its variables or input.
// Words are quoted as for a shell; the gateway splits a listed job's argv by that.
func Summary(r *wire.ExecutionRequest, limit int) string {
	text := r.Command + r.Code + r.Target
	if r.Op == wire.OpCredential {
		text = "set " + r.Credential
	}
	if r.Remove {
		text = "rm " + r.Credential
	}
	if r.Port != 0 {
		text = strconv.Itoa(r.Port)
	}
	for i, word := range slices.Concat(r.Argv, r.Packages, []string{r.Path, r.To, r.Signal}, r.Requested) {
		if strings.ContainsAny(word, " \t\n'\"\\") || word == "" && i < len(r.Argv) {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		if word != "" && len(text) <= limit {
			text += " " + word
		}
	}
	text = strings.TrimPrefix(text, " ")
	return strings.ToValidUTF8(text[:min(len(text), limit)], "?")
}
