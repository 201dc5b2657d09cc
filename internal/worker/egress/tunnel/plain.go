package tunnel

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http/httputil"
	"net/textproto"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
)

const (
	maxHeadBytes = 64 << 10
	// http2Preface opens HTTP/2 without TLS, as gRPC speaks it. Its requests are not read.
	http2Preface = "PRI * HTTP/2.0"
	blanks       = " \t\r\n"
)

// relayUnlessHTTP relays any protocol but plain HTTP.
func relayUnlessHTTP(origin io.Writer, in *bufio.Reader) error {
	line, err := peekRequestLine(in)
	if err != nil {
		return err
	}
	if line != "" {
		return ErrPlainHTTP
	}
	return relay(origin, in)
}

// relayRequests passes each HTTP/1 request on only once it is known to be for host.
// Another protocol is relayed unread, if it comes first or after a request to upgrade.
func relayRequests(origin io.Writer, in *bufio.Reader, host address.Host) error {
	for mayChange := true; ; {
		if mayChange {
			line, err := peekRequestLine(in)
			if err != nil {
				return err
			}
			if line == "" || line == http2Preface {
				return relay(origin, in)
			}
		}
		head, err := readSection(in)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if isBlank(head) { // some clients end a body with a spare line
			continue
		}
		request, err := parseHead(head, host)
		if err != nil {
			return err
		}
		if _, err := origin.Write(head); err != nil {
			return err
		}
		if request.chunked {
			err = relayChunks(origin, in)
		} else {
			err = relay(origin, io.LimitReader(in, request.length))
		}
		if err != nil {
			return err
		}
		mayChange = request.upgrades
	}
}

// peekRequestLine returns the start of an HTTP request, or nothing if another protocol comes next.
// It waits for a whole line only while the first word is text.
func peekRequestLine(in *bufio.Reader) (string, error) {
	isBinary := func(r rune) bool { return r > '~' || r < ' ' && !strings.ContainsRune(blanks, r) }
	for seen := 0; ; {
		start, err := in.Peek(max(seen+1, in.Buffered()))
		line, _, whole := strings.Cut(strings.TrimLeft(string(start), blanks), "\n")
		word, _, _ := strings.Cut(line, " ")
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
			return string(start), nil // a long URL
		case err != nil && !errors.Is(err, io.EOF):
			return "", err
		case strings.ContainsFunc(word, isBinary):
			return "", nil
		case whole && strings.Contains(strings.ToUpper(line), "HTTP/"):
			return strings.TrimSuffix(line, "\r"), nil
		case whole || err != nil:
			return "", nil
		}
		seen = len(start)
	}
}

// readSection reads up to and including an empty line.
func readSection(in *bufio.Reader) (section []byte, err error) {
	for lineStart := 0; len(section) <= maxHeadBytes; {
		piece, err := in.ReadSlice('\n')
		section = append(section, piece...)
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
		case err != nil:
			return nil, err
		case isBlank(section[lineStart:]):
			return section, nil
		default:
			lineStart = len(section)
		}
	}
	return nil, ErrRequest
}

func isBlank(line []byte) bool { return string(line) == "\r\n" || string(line) == "\n" }

// A request is what a head says of the bytes that follow it.
type request struct {
	length            int64
	chunked, upgrades bool
}

// parseHead refuses a head that names another host, and one whose end two servers could see in different places.
func parseHead(head []byte, host address.Host) (r request, err error) {
	lines := textproto.NewReader(bufio.NewReader(bytes.NewReader(head)))
	line, _ := lines.ReadLine() // a head has one
	words := strings.Split(line, " ")
	header, err := lines.ReadMIMEHeader()
	if err != nil || len(words) != 3 || words[2] != "HTTP/1.1" && words[2] != "HTTP/1.0" {
		return r, ErrRequest
	}
	for name := range header {
		if !httpguts.ValidHeaderFieldName(name) {
			return r, ErrRequest
		}
	}
	if target := words[1]; target != "*" && !strings.HasPrefix(target, "/") {
		return r, ErrHostHeader // it takes the origin for a proxy
	}
	for _, value := range header["Host"] {
		if named, err := address.Parse(value); err != nil || named.Name != host.Name {
			return r, ErrHostHeader
		}
	}
	switch lengths, codings := header["Content-Length"], header["Transfer-Encoding"]; {
	case len(lengths)+len(codings) > 1:
		return r, ErrRequest
	case len(codings) == 1:
		if !strings.EqualFold(codings[0], "chunked") || words[2] != "HTTP/1.1" {
			return r, ErrRequest
		}
		r.chunked = true
	case len(lengths) == 1:
		length, err := strconv.ParseUint(lengths[0], 10, 63)
		if err != nil {
			return r, ErrRequest
		}
		r.length = int64(length)
	}
	r.upgrades = header.Get("Upgrade") != ""
	return r, nil
}

// relayChunks frames the body afresh, so that the origin finds its end where we did.
func relayChunks(origin io.Writer, in *bufio.Reader) error {
	chunks := httputil.NewChunkedWriter(origin)
	if err := relay(chunks, httputil.NewChunkedReader(in)); err != nil {
		return err
	}
	trailer, err := readSection(in)
	if err != nil {
		return err
	}
	if err := chunks.Close(); err != nil {
		return err
	}
	_, err = origin.Write(trailer)
	return err
}
