package server

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
)

// maxHeadBytes bounds the header of a plain HTTP request, and that of its reply.
const maxHeadBytes = 64 << 10

var errLongHead = errors.New("the header is over 64 KiB")

// A plainRequest is a request to the proxy for an http:// URL. It gets a tunnel of its own,
// and is the last of its connection, since the client's next may be for another host.
type plainRequest struct {
	*http.Request
	// rest is what the client sends after it.
	rest *bufio.Reader
}

func readPlainRequest(in io.Reader) (*plainRequest, error) {
	limited := &io.LimitedReader{R: in, N: maxHeadBytes}
	rest := bufio.NewReader(limited)
	request, err := http.ReadRequest(rest)
	switch {
	case err != nil && limited.N == 0:
		return nil, errLongHead
	case err != nil:
		return nil, errors.New("the request is not well-formed HTTP/1")
	case request.URL.Scheme != "http" || request.URL.Hostname() == "":
		return nil, errors.New("the request's URL has no host")
	}
	limited.N = math.MaxInt64
	return &plainRequest{request, rest}, nil
}

// target returns "host:port".
func (r *plainRequest) target() string {
	return net.JoinHostPort(r.URL.Hostname(), cmp.Or(r.URL.Port(), "80"))
}

// forOrigin returns the request as its origin expects it. That ends when the client stops sending. The caller closes it.
func (r *plainRequest) forOrigin() io.ReadCloser {
	reader, writer := io.Pipe()
	var after io.Writer = writer
	if r.Header.Get("Upgrade") == "" {
		r.Header.Set("Connection", "close")
		after = io.Discard
	}
	go func() {
		_, err := writer.Write(r.head())
		if err == nil {
			err = r.copyBody(writer)
		}
		if err == nil {
			_, err = io.Copy(after, r.rest)
		}
		writer.CloseWithError(err)
	}()
	return reader
}

// head keeps the client's version of HTTP and its spelling of the path, which http.Request.Write would not.
func (r *plainRequest) head() []byte {
	_, authorityOn, _ := strings.Cut(r.RequestURI, "//")
	path := "/"
	if i := strings.IndexAny(authorityOn, "/?"); i >= 0 {
		path += strings.TrimPrefix(authorityOn[i:], "/")
	}
	head := bytes.NewBuffer(fmt.Appendf(nil, "%s %s %s\r\nHost: %s\r\n", r.Method, path, r.Proto, r.Host))
	if r.isChunked() {
		head.WriteString("Transfer-Encoding: chunked\r\n")
	}
	_ = r.Header.WriteSubset(head, map[string]bool{"Proxy-Connection": true, "Proxy-Authorization": true})
	return append(head.Bytes(), "\r\n"...)
}

func (r *plainRequest) isChunked() bool { return len(r.TransferEncoding) > 0 }

func (r *plainRequest) copyBody(to io.Writer) error {
	if !r.isChunked() {
		return pass(to, r.Body)
	}
	chunks := httputil.NewChunkedWriter(to)
	if err := pass(chunks, r.Body); err != nil {
		return err
	}
	err := errors.Join(chunks.Close(), r.Trailer.Write(to))
	if err == nil {
		_, err = io.WriteString(to, "\r\n")
	}
	return err
}

// lastReply passes on an origin's reply, with a header that tells the client not to use the connection again.
func lastReply(origin *bufio.Reader) io.Reader {
	var head bytes.Buffer
	final := false
	return readerFunc(func(p []byte) (int, error) {
		if head.Len() == 0 && !final {
			final = copyReplyHead(&head, origin)
		}
		if head.Len() > 0 {
			return head.Read(p)
		}
		return origin.Read(p)
	})
}

// copyReplyHead copies one header, and reports whether it is the last. What it cannot read as a header passes as it is.
func copyReplyHead(head *bytes.Buffer, origin *bufio.Reader) (final bool) {
	status, err := origin.ReadSlice('\n')
	head.Write(status)
	version, code, _ := strings.Cut(string(status), " ")
	if err != nil || !strings.HasPrefix(version, "HTTP/1.") || strings.HasPrefix(code, "101") {
		return true
	}
	final = !strings.HasPrefix(code, "1")
	if final {
		head.WriteString("Connection: close\r\n")
	}
	for startsLine := true; head.Len() < maxHeadBytes; {
		line, err := origin.ReadSlice('\n')
		whole := startsLine && err == nil
		if !whole || !bytes.HasPrefix(bytes.ToLower(line), []byte("connection:")) {
			head.Write(line)
		}
		if whole && len(bytes.TrimRight(line, "\r\n")) == 0 {
			return final
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			break
		}
		startsLine = err == nil
	}
	return true
}
