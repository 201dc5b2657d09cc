package wire

import (
	"encoding/json"
	"regexp"
	"slices"
)

// Limits of a promotion.
const (
	maxCapabilities     = 32
	maxDescriptionBytes = 1024
)

const (
	namePattern           = `[a-z][a-z0-9_-]*`
	maxExtensionNameBytes = 48
)

var (
	extensionName = regexp.MustCompile(`^` + namePattern + `$`)
	// Only ASCII, so that what a person approves is what it looks like.
	capability = regexp.MustCompile(`^(http:[a-z0-9]([a-z0-9.-]*[a-z0-9])?(:[1-9][0-9]*)?(/[A-Za-z0-9_~@-][A-Za-z0-9._~@-]*)*/?|(secret|invoke):` + namePattern + `)$`)
)

// ValidateExtensionName checks the name of an extension, or of a secret that one may be granted.
func ValidateExtensionName(name string) error {
	if len(name) > maxExtensionNameBytes || !extensionName.MatchString(name) {
		return invalid("the name %.60q must be 1 to %d lower-case letters, digits, - and _, starting with a letter", name, maxExtensionNameBytes)
	}
	return nil
}

func validateInvoke(r *ExecutionRequest) error {
	if err := ValidateExtensionName(r.Extension); err != nil {
		return err
	}
	if !json.Valid(r.Input) {
		return invalid("an extension's input must be JSON")
	}
	return nil
}

func validatePromote(r *ExecutionRequest) error {
	if err := ValidateExtensionName(r.Extension); err != nil {
		return err
	}
	if len(r.Requested) > maxCapabilities {
		return Errorf(CodeTooLarge, "%d capabilities are requested; the limit is %d", len(r.Requested), maxCapabilities)
	}
	for i, c := range r.Requested {
		if len(c) > MaxNameBytes || !capability.MatchString(c) || slices.Contains(r.Requested[:i], c) {
			return invalid("%.80q is repeated, or not a capability: http:HOST/PATH-PREFIX with a lower-case host and no wildcard, secret:NAME or invoke:EXTENSION", c)
		}
	}
	if err := text("the description", r.Description, maxDescriptionBytes); err != nil {
		return err
	}
	return r.validatePath("path", r.Path)
}

// ExtensionInfo is what an agent is told of one build.
type ExtensionInfo struct {
	Name        string   `json:"name"        msgpack:"name"`
	Description string   `json:"description" msgpack:"description,omitempty"`
	Hash        string   `json:"hash"        msgpack:"hash"`
	Size        int64    `json:"size"        msgpack:"size"`
	Approved    bool     `json:"approved"    msgpack:"approved,omitempty"`
	Requested   []string `json:"requested"   msgpack:"requested"`
	Granted     []string `json:"granted"     msgpack:"granted"`
}
