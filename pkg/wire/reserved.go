package wire

import (
	"slices"
	"strings"
)

// caVariables name, for one tool or another, the certificates to trust.
var caVariables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS",
	"NPM_CONFIG_CAFILE", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE",
}

// CAVariables lists the variables that name a bundle of certificates to trust. A
// request cannot set them; a provider does, for the roots of its broker.
func CAVariables() []string { return slices.Clone(caVariables) }

var proxyVariables = []string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "NODE_USE_ENV_PROXY"}

// isReserved reports whether a variable is the sandbox's to set, and not a
// request's: HOME, PATH, and in any letter case the proxy and CA variables.
func isReserved(name string) bool {
	upper := strings.ToUpper(name)
	return name == "HOME" || name == "PATH" || upper == "SSL_CERT_DIR" ||
		slices.Contains(proxyVariables, upper) || slices.Contains(caVariables, upper)
}
