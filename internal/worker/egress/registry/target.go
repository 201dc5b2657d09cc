package registry

import (
	"cmp"
	"net"
	"net/url"
	"path"
	"regexp"
	"strings"
)

// A target is a URL in a form that can be compared. Its path is unescaped.
type target struct{ host, path, query string }

func targetOf(u *url.URL) target { return target{host: hostOf(u), path: u.Path, query: u.RawQuery} }

func (t target) filename() string { return t.path[strings.LastIndexByte(t.path, '/')+1:] }

// beneath returns the part of t's path that lies beneath a root, if it does.
func (t target) beneath(root *url.URL) (string, bool) {
	rest, ok := strings.CutPrefix(t.path, root.Path)
	return rest, ok && t.host == root.Host
}

// cleaned returns t as a lenient server would read it: with no dot segments, last slash or parameters.
func (t target) cleaned() target {
	t.path = path.Clean("/" + pathParameters.ReplaceAllString(t.path, ""))
	return t
}

// below returns the URL of a path beneath a root, and keeps the root's escapes.
func below(root *url.URL, rest string) *url.URL {
	u := *root
	u.Path += rest
	u.RawPath = root.EscapedPath() + (&url.URL{Path: rest}).EscapedPath()
	return &u
}

// hostOf spells a host as the broker does: in lower case, with a port unless that is 443.
func hostOf(u *url.URL) string {
	name, port := strings.TrimSuffix(strings.ToLower(u.Hostname()), "."), u.Port()
	if port == "" && u.Scheme == "http" {
		port = "80"
	}
	port = cmp.Or(port, "443")
	return strings.TrimSuffix(net.JoinHostPort(name, port), ":443")
}

var (
	// The only escapes that installers write are of these characters, and of the slash after an npm scope.
	plainPath      = regexp.MustCompile(`^(?:/(?:[\w.~+!@=,:-]|%2[01Bb]|%40)+)+/?$`)
	escapedScope   = regexp.MustCompile(`(/(?:@|%40)[\w.-]+)%2[Ff]`)
	pathParameters = regexp.MustCompile(`;[^/]*`)
	dotSegment     = regexp.MustCompile(`/[. ]+(?:/|$)`)
)

// isPlainPath reports whether every server would read u's path as we do. The folders that it shares with root may hold any escape.
func isPlainPath(u, root *url.URL) bool {
	escaped := u.EscapedPath()
	if len(escaped) > maxURLBytes || dotSegment.MatchString(u.Path) {
		return false
	}
	for folder := range strings.SplitSeq(strings.Trim(root.EscapedPath(), "/"), "/") {
		shared := "/" + folder + "/"
		if folder == "" || len(escaped) <= len(shared) || !strings.EqualFold(escaped[:len(shared)], shared) {
			break
		}
		escaped = escaped[len(shared)-1:]
	}
	return plainPath.MatchString(escapedScope.ReplaceAllString(escaped, "$1/"))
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
