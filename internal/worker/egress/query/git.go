package query

import (
	"regexp"
	"strconv"
)

const (
	packetHeaderBytes = 4
	maxGitLineBytes   = 1024
)

// gitLine covers what a client sends to upload-pack, in versions 0 to 2 of the protocol. The first want of version 0 lists capabilities.
var gitLine = regexp.MustCompile(`^(?:` +
	`(?:have|shallow|oid) [0-9a-f]{40,64}|want [0-9a-f]{40,64}(?: [ -~]*)?|` +
	`command=(?:ls-refs|fetch|object-info|bundle-uri)|(?:agent|object-format|session-id|promisor-remote)=[ -~]*|` +
	`(?:deepen|deepen-since|deepen-not|filter|ref-prefix|want-ref|packfile-uris) [^\x00-\x1f]*|` +
	`done|peel|symrefs|unborn|size|thin-pack|no-progress|include-tag|ofs-delta|deepen-relative|sideband-all|wait-for-done` +
	`)\n?$`)

// isGitFetch reports whether body is a series of pkt-lines that only ask for refs and objects.
func isGitFetch(body []byte) bool {
	for len(body) >= packetHeaderBytes {
		size, err := strconv.ParseUint(string(body[:packetHeaderBytes]), 16, 16)
		switch {
		case err != nil, size > maxGitLineBytes, int(size) > len(body):
			return false
		case size < packetHeaderBytes: // a flush or a delimiter
			size = packetHeaderBytes
		case !gitLine.Match(body[packetHeaderBytes:size]):
			return false
		}
		body = body[size:]
		if len(body) == 0 {
			return true
		}
	}
	return false
}
