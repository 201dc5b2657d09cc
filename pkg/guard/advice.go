package guard

import (
	"path"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

var (
	// A package could have such a name, but whoever types one means a file. The package's can be spelt with '-'.
	isRequirementsFile   = whole(`(?i)[^<>=/]*\.txt|requirements[\w.-]*\.(?:in|lock)|pyproject\.toml`)
	isRequirementsOption = whole(`-r.*|--requirement.*`)

	unspacedExamples = map[string]string{
		wire.EcosystemPython: "name>=1.0,<2",
		wire.EcosystemNode:   "name@^1.2",
		wire.EcosystemGo:     "host.example/tool@v1.2.3",
		wire.EcosystemCargo:  "name@>=1.2,<2",
	}
)

// adviceFor says what works in place of a refused spec, if it is a common mistake.
func adviceFor(ecosystem, text string) string {
	switch {
	case ecosystem == wire.EcosystemPython && (isRequirementsOption(text) || isRequirementsFile(path.Base(text))):
		return "; for a requirements file, use `submit install -r FILE` with no -- before it, or give each of its lines as a spec"
	case strings.HasPrefix(text, "-"):
		return "; an install takes only packages, and none of the installer's options"
	case strings.ContainsAny(text, " \t"):
		return "; give each package as a spec of its own, with no spaces, as " + unspacedExamples[ecosystem]
	}
	return ""
}
