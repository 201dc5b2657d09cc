package egress

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
	"github.com/sandyard-project/sandyard/internal/worker/egress/mask"
)

const maxSecretBytes = 16 << 10

// dropRerouting removes the headers that some servers route by, which would take a request past its host or paths.
func dropRerouting(h http.Header) {
	for _, name := range []string{"Forwarded", "X-Forwarded-Host", "X-Original-Url", "X-Rewrite-Url"} {
		h.Del(name)
	}
}

func credentialsByHost(credentials []Credential) (map[address.Host][]Credential, error) {
	byHost := map[address.Host][]Credential{}
	for _, c := range credentials {
		host, err := c.validate()
		if err != nil {
			return nil, fmt.Errorf("the credential for %q: %w", c.Host, err)
		}
		c.Header = http.CanonicalHeaderKey(cmp.Or(c.Header, "Authorization"))
		c.Paths = slices.Clone(c.Paths)
		byHost[host] = append(byHost[host], c)
	}
	return byHost, nil
}

func (c Credential) validate() (address.Host, error) {
	var problem string
	switch {
	case strings.Contains(c.Host, "*"):
		problem = "it needs an exact host, not a wildcard"
	case (c.Header == "") == (c.BasicUser == ""):
		problem = "it needs either header or basic_user"
	case c.From != "" && (c.From != FromSession || c.Name == "" || c.ValueFile+c.ValueEnv != ""):
		problem = "from can only be session, with a name and with no value_file or value_env"
	case c.From == "" && (c.ValueFile == "") == (c.ValueEnv == ""):
		problem = "it needs either value_file or value_env"
	case c.Header != "" && !canCarrySecret(c.Header):
		problem = fmt.Sprintf("%q is not a header that can carry a secret", c.Header)
	case strings.Contains(c.BasicUser, ":"):
		problem = "basic_user may not hold a colon"
	case slices.ContainsFunc(c.Paths, func(prefix string) bool { return !isPrefix(prefix) }):
		problem = "each of paths must start with a slash, be escaped as in a URL, and have no query or dot segment"
	default:
		return address.Parse(c.Host)
	}
	return address.Host{}, errors.New(problem)
}

func canCarrySecret(name string) bool {
	h := http.Header{}
	h.Set(name, "")
	dropHopByHop(h)
	for _, own := range []string{"Host", "Content-Length", "Accept-Encoding", "Range"} {
		h.Del(own)
	}
	return len(h) == 1 && httpguts.ValidHeaderFieldName(name)
}

// authorize replaces the client's copies of the host's credential headers with the secrets that r's path earns.
// It returns all of the host's secrets, for masking: an origin can echo on one path what it was sent on another.
// carried lists the credentials that r now has.
func (s *Scope) authorize(r *http.Request, host address.Host, credentials []Credential) (secrets []mask.Secret, carried []Credential, err error) {
	chosen := choose(credentials, r.URL.EscapedPath())
	for _, c := range credentials {
		r.Header.Del(c.Header)
	}
	var workers, sessions []mask.Secret
	for i, c := range credentials {
		read, found := s.readFromWorker, &workers
		if c.From == FromSession {
			read, found = s.readFromSession, &sessions
		}
		wanted := slices.Contains(chosen, i)
		secret, usable, err := read(host, c, wanted)
		if wanted && (usable || err != nil) && !c.WhenIdle && !s.jobs.anyRunning() {
			err = deny(host, ruleCredentials, "its credential is usable only while a job runs").withRetry("from a running job")
		}
		if err != nil {
			return nil, nil, err
		}
		if usable {
			*found = append(*found, secret)
		}
		if usable && wanted {
			dropRerouting(r.Header)
			r.Header.Set(c.Header, secret.Header)
			carried = append(carried, c)
		}
	}
	return slices.Concat(s.broker.history.withEarlier(host, workers), s.history.withEarlier(host, sessions)), carried, nil
}

// readFromWorker denies a request that wants a secret which the worker lacks.
func (s *Scope) readFromWorker(host address.Host, c Credential, wanted bool) (secret mask.Secret, usable bool, err error) {
	secret, usable = c.read()
	if wanted && !usable {
		err = deny(host, ruleCredentials, "the worker's secret for it is missing, empty or malformed").withRetry("only once an operator has supplied it")
	}
	return secret, usable, err
}

// choose returns, for each header, the index of the credential with the longest
// prefix of path. The first wins a tie.
func choose(credentials []Credential, path string) (chosen []int) {
	type match struct{ index, length int }
	best := map[string]match{}
	for i, c := range credentials {
		length, ok := longestPrefix(c.Paths, path)
		if rival, taken := best[c.Header]; ok && (!taken || length > rival.length) {
			best[c.Header] = match{i, length}
		}
	}
	for _, m := range best {
		chosen = append(chosen, m.index)
	}
	return chosen
}

// read fetches the secret afresh, so that rotation needs no restart.
func (c Credential) read() (secret mask.Secret, usable bool) {
	var text string
	if c.ValueFile != "" {
		text = readSecretFile(c.ValueFile)
	} else {
		text = os.Getenv(c.ValueEnv)
	}
	if len(text) > maxSecretBytes {
		return secret, false
	}
	text = strings.TrimRight(text, "\r\n")
	return c.secretOf(text), strings.TrimSpace(text) != "" && httpguts.ValidHeaderFieldValue(text)
}

func (c Credential) secretOf(value string) mask.Secret {
	if c.BasicUser != "" {
		return mask.Secret{Header: basicAuth(c.BasicUser, value), Password: value}
	}
	return mask.Secret{Header: value}
}

// readSecretFile returns nothing for a file that it cannot read.
func readSecretFile(path string) string {
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxSecretBytes+1))
	if err != nil {
		return ""
	}
	return string(text)
}
