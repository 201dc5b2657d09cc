package egress

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"unicode"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
)

// The rules that a denial can name. Those that an operator sets are spelt as in the configuration.
const (
	ruleMode         = "network_egress"
	ruleAllowlist    = "network_allow"
	rulePrivate      = "network_allow_private"
	ruleUpstream     = "upstream_proxy"
	ruleCredentials  = "credentials"
	rulePackages     = "package_install"
	ruleDownloadOnly = "download_only"
	ruleWithheld     = "withheld"
	ruleSpecial      = "special_address"
	ruleHTTPSOnly    = "https_only"
	ruleMalformed    = "malformed_request"
	ruleServerName   = "server_name"
	ruleHostHeader   = "host_header"
	ruleInspection   = "inspection"
	ruleConnections  = "connection_limit"
	ruleRequests     = "request_limit"
	ruleHeaderBytes  = "header_limit"
	ruleBodyBytes    = "body_limit"
)

// A denial is a refusal by a rule. Any other error is a fault of the network or the origin.
type denial struct {
	host   address.Host // zero if the request named none that could be read
	rule   string
	reason string // never a secret, nor text that the sandbox or an origin chose
	// retry says when trying again can help. Empty means never.
	retry  string
	status int
}

func deny(host address.Host, rule, reason string) *denial {
	return &denial{host: host, rule: rule, reason: reason, status: http.StatusForbidden}
}

func (d *denial) withStatus(status int) *denial {
	d.status = status
	return d
}

func (d *denial) withRetry(when string) *denial {
	d.retry = when
	return d
}

// Error is written for a model to read.
func (d *denial) Error() string {
	subject := "A connection"
	if d.host.Name != "" {
		subject = "Access to " + d.host.String()
	}
	advice := "Trying again will not help."
	if d.retry != "" {
		advice = "Trying again can help " + d.retry + "."
	}
	reason := strings.TrimSuffix(printable(d.reason), ".")
	return fmt.Sprintf("%s was denied by the rule %s: %s. %s", subject, d.rule, reason, advice)
}

// answer tells the sandbox of a denial, or else that host could not be reached.
func answer(host address.Host, err error) *http.Response {
	status, text := http.StatusBadGateway, describeFault(host, err)+"\n"
	if d, ok := errors.AsType[*denial](err); ok {
		status, text = d.status, d.Error()+"\n"
	}
	header := http.Header{"Content-Type": {"text/plain; charset=utf-8"}}
	if status == http.StatusMethodNotAllowed {
		header.Set("Allow", http.MethodConnect)
	}
	return &http.Response{
		StatusCode: status, ProtoMajor: 1, ProtoMinor: 1, Header: header,
		ContentLength: int64(len(text)), Body: io.NopCloser(strings.NewReader(text)),
	}
}

// printable cuts s to a length fit for a notice, and replaces what a terminal would act on.
func printable(s string) string {
	const maxBytes = 400
	if len(s) > maxBytes {
		s = s[:maxBytes] + "…"
	}
	return strings.Map(func(r rune) rune {
		if r == unicode.ReplacementChar || !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, s)
}
