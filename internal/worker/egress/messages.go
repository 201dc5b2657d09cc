package egress

import (
	"io"
	"net/http"
	"strings"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
	"github.com/sandyard-project/sandyard/internal/worker/egress/mask"
)

// A messageCopier masks a body that is a series of messages. Masked as plain bytes, it
// would hide a secret that is cut in two by a frame, and stall at a message that ends as one begins.
type messageCopier func(m *mask.Mask, dst io.Writer, src io.Reader, limit int64) error

// askForPlainMessages takes away the client's offers to have messages compressed.
func askForPlainMessages(h http.Header) {
	h.Del("Sec-Websocket-Extensions")
	for _, name := range []string{"Grpc-Accept-Encoding", "Connect-Accept-Encoding"} {
		if _, offered := h[name]; offered {
			h.Set(name, "identity")
		}
	}
}

// copierFor returns nil for an ordinary body. It changes the reply's header to suit what the copier yields.
func copierFor(reply *http.Response, host address.Host) (messageCopier, error) {
	unreadable := func() error {
		return deny(host, ruleInspection, "the origin compresses or encodes its messages in a way that cannot be checked for secrets")
	}
	if reply.StatusCode == http.StatusSwitchingProtocols {
		if strings.Join(reply.Header.Values("Sec-Websocket-Extensions"), "") != "" {
			return nil, unreadable()
		}
		return (*mask.Mask).WebSocket, nil
	}
	framed := reply.StatusCode == http.StatusOK && isGRPC(reply.Header)
	for _, name := range []string{"Grpc-Encoding", "Connect-Content-Encoding"} {
		switch encoding := strings.Join(reply.Header.Values(name), ","); {
		case encoding == "" || encoding == "identity":
		case encoding == "gzip" && framed: // many servers answer a compressed call in kind, whatever was offered
			reply.Header.Del(name)
		default:
			return nil, unreadable()
		}
	}
	if !framed {
		return nil, nil
	}
	if reply.ContentLength != 0 {
		reply.Header.Del("Content-Length") // a message may expand
		reply.ContentLength = -1
	}
	return (*mask.Mask).GRPC, nil
}

// isGRPC reports whether a body is framed as gRPC's is. Those of gRPC-Web and of Connect's streams are too.
func isGRPC(h http.Header) bool {
	mediaType, _, _ := strings.Cut(strings.ToLower(h.Get("Content-Type")), ";")
	family, _, _ := strings.Cut(strings.TrimSpace(mediaType), "+")
	return family == "application/grpc" || family == "application/grpc-web" || family == "application/connect"
}
