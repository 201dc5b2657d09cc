package egress

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
)

// errUnusablePart says that a range could not be checked, so the whole body has to be asked for.
var errUnusablePart = errors.New("the part that the origin sent cannot be checked")

// Eighteen digits leave room to add a margin.
var (
	rangeHeader        = regexp.MustCompile(`^bytes=(\d{0,18})-(\d{0,18})$`)
	contentRangeHeader = regexp.MustCompile(`^bytes (\d{1,18})-(\d{1,18})/(\d{1,18})$`)
)

// A byteRange has the two numbers of a Range header, of which one may be absent.
// With no first, last is a count of bytes at the end.
type byteRange struct{ first, last int64 }

const absent = -1

// parseRange reports false unless r asks for one range, and could be sent again.
func parseRange(r *http.Request) (byteRange, bool) {
	m := rangeHeader.FindStringSubmatch(strings.Join(r.Header.Values("Range"), ","))
	if m == nil || r.Method != http.MethodGet || hasBody(r) {
		return byteRange{}, false
	}
	b := byteRange{offset(m[1]), offset(m[2])}
	return b, b.last == absent && b.first != absent || b.last != absent && b.first <= b.last
}

func offset(digits string) int64 {
	n, err := strconv.ParseInt(digits, 10, 64)
	if err != nil {
		return absent
	}
	return n
}

// widened returns the Range header that asks for a margin on each side too.
func (b byteRange) widened(margin int64) string {
	switch {
	case b.first == absent:
		return fmt.Sprintf("bytes=-%d", b.last+margin)
	case b.last == absent:
		return fmt.Sprintf("bytes=%d-", max(b.first-margin, 0))
	}
	return fmt.Sprintf("bytes=%d-%d", max(b.first-margin, 0), b.last+margin)
}

// within returns the offsets in a body of this size. None of it is meant if first is past last.
func (b byteRange) within(size int64) (first, last int64) {
	switch {
	case b.first == absent:
		return max(size-b.last, 0), size - 1
	case b.last == absent:
		return b.first, size - 1
	}
	return b.first, min(b.last, size-1)
}

// sendForPart fetches a range with a margin, in which a secret that it cuts
// through is seen whole, and answers with the range alone.
func (g echoGuard) sendForPart(r *http.Request, wanted byteRange) (*http.Response, error) {
	margin := g.mask.Margin()
	r = r.Clone(r.Context())
	r.Header.Set("Range", wanted.widened(margin))
	reply, err := g.next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	if reply.StatusCode != http.StatusPartialContent {
		return g.whole(r, reply)
	}

	m := contentRangeHeader.FindStringSubmatch(reply.Header.Get("Content-Range"))
	if encoding := contentEncoding(reply); m == nil || encoding != "" && encoding != "identity" {
		reply.Body.Close()
		return nil, errUnusablePart
	}
	start, end, size := offset(m[1]), offset(m[2]), offset(m[3])
	first, last := wanted.within(size)
	if start > max(first-margin, 0) || end < min(last+margin, size-1) || reply.ContentLength >= 0 && reply.ContentLength != end-start+1 {
		reply.Body.Close()
		return nil, errUnusablePart
	}
	reply.ContentLength = max(last-first+1, 0)
	reply.Header.Set("Content-Length", strconv.FormatInt(reply.ContentLength, 10))
	for _, ofTheWiderPart := range []string{"Content-Md5", "Content-Digest"} {
		reply.Header.Del(ofTheWiderPart)
	}
	if first > last { // only the margin exists
		reply.StatusCode = http.StatusRequestedRangeNotSatisfiable
		reply.Header.Set("Content-Range", fmt.Sprintf("bytes */%d", size))
		return g.finish(reply, http.NoBody)
	}
	reply.Header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", first, last, size))
	return g.finish(reply, g.mask.Part(reply.Body, first-start, reply.ContentLength))
}
