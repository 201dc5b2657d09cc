package wire

import "github.com/vmihailenco/msgpack/v5"

// A Policy says which operations are permitted, and for how long. A worker has
// one for each profile, and a request may carry another; both must then allow.
// The zero Policy permits commands, code and files, and no installs.
type Policy struct {
	// Timeout bounds one job. Zero sets no bound of its own.
	Timeout Millis `msgpack:"timeout_ms,omitempty"`
	// BackgroundTimeout replaces it for background jobs, shells and forwarded ports, unless it is zero.
	BackgroundTimeout Millis `msgpack:"background_timeout_ms,omitempty"`
	// Languages lists what code may be written in. Nil permits all that the
	// provider declares; a pointer to an empty list permits commands only.
	Languages *[]string `msgpack:"languages,omitempty"`
	// PackageInstall permits installs. Nil denies them.
	PackageInstall *InstallPolicy `msgpack:"package_install,omitempty"`
}

// EncodeMsgpack writes a pointer to a nil list as an empty list. The library
// would write nil, which reads back as all languages.
func (p Policy) EncodeMsgpack(enc *msgpack.Encoder) error {
	type fields Policy
	if p.Languages != nil && *p.Languages == nil {
		p.Languages = &[]string{}
	}
	return enc.Encode(fields(p))
}

// An InstallPolicy says which packages may be installed. The zero value permits none.
type InstallPolicy struct {
	Ecosystems []string `msgpack:"ecosystems,omitempty"`
	// Timeout replaces the Policy's for installs, unless it is zero.
	Timeout Millis `msgpack:"timeout_ms,omitempty"`
	// Allow and Deny hold package names or globs. An empty Allow permits any
	// name, and Deny wins. An entry of Deny may end in versions, as name==1.2.3 or name@<2.
	Allow []string `msgpack:"allow,omitempty"`
	Deny  []string `msgpack:"deny,omitempty"`
}

// The ecosystems that have a built-in rule.
const (
	EcosystemPython = "python"
	EcosystemNode   = "node"
	EcosystemGo     = "go"
	EcosystemCargo  = "cargo"
)
