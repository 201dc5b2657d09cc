package registry

import (
	"net"
	"net/url"
	"regexp"
	"strings"
)

// A target is a URL in a form that can be compared. Its path is unescaped.
type target struct{ host, path, query string }

func targetOf(u *url.URL) target { return target{host: hostOf(u), path: u.Path, query: u.RawQuery} }

func (t target) filename() string { return t.path[strings.LastIndexByte(t.path, '/')+1:] }

// hostOf spells a host as the broker does: in lower case, with a port unless that is 443.
func hostOf(u *url.URL) string {
	name, port := strings.TrimSuffix(strings.ToLower(u.Hostname()), "."), u.Port()
	if port == "" {
		port = "443"
	}
	return strings.TrimSuffix(net.JoinHostPort(name, port), ":443")
}

var (
	// The only escapes that installers write are of these characters, and of the slash after an npm scope.
	plainPath    = regexp.MustCompile(`^(?:/(?:[\w.~+!@=,:-]|%2[01Bb]|%40)+)+/?$`)
	escapedScope = regexp.MustCompile(`(/(?:@|%40)[\w.-]+)%2[Ff]`)
	dotSegment   = regexp.MustCompile(`/[. ]+(?:/|$)`)
)

// isPlainPath reports whether every server would read u's path as we do.
func isPlainPath(u *url.URL) bool {
	escaped := u.EscapedPath()
	return len(escaped) <= maxURLBytes &&
		plainPath.MatchString(escapedScope.ReplaceAllString(escaped, "$1/")) &&
		!dotSegment.MatchString(u.Path)
}

// resolve returns the URL that a link in an index leads to, or nil if it is unusable.
func resolve(base *url.URL, link string) *url.URL {
	if link == "" || len(link) > maxURLBytes {
		return nil
	}
	u, err := base.Parse(link)
	if err != nil || u.Host == "" || len(u.String()) > maxURLBytes {
		return nil
	}
	return u
}
