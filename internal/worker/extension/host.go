package extension

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"unicode/utf8"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// maxDepth counts the extensions in one chain of calls.
	maxDepth = 4
	// maxHostCalls is for a whole chain, and maxMessageBytes for each request or body.
	maxHostCalls    = 256
	maxMessageBytes = 8 << 20
)

// The kinds of capability. Each is followed by what it is for.
const (
	CapabilityHTTP   = "http:"   // HOST[:PORT][/PATH-PREFIX], over HTTPS
	capabilitySecret = "secret:" // NAME, added on the way out and never readable
	capabilityInvoke = "invoke:" // EXTENSION, which runs with its own grants
)

// A host is what one run of a module calls. Each function takes JSON from the
// module's memory, and returns the length of a reply that read_reply then copies in.
type host struct {
	runtime *Runtime
	build   *Build
	call    Call

	reply  []byte
	client *http.Client
}

type hostKey struct{}

func hostOf(ctx context.Context) *host { return ctx.Value(hostKey{}).(*host) }

func offerHost(ctx context.Context, wasm wazero.Runtime) error {
	_, err := wasm.NewHostModuleBuilder(hostModule).
		NewFunctionBuilder().WithFunc(serve((*host).request)).Export("http_request").
		NewFunctionBuilder().WithFunc(serve((*host).invoke)).Export("invoke").
		NewFunctionBuilder().WithFunc(func(ctx context.Context, m api.Module, at uint32) {
		if !m.Memory().Write(at, hostOf(ctx).reply) {
			panic(errors.New("read_reply was given a place outside the module's memory")) // which traps the module
		}
	}).Export("read_reply").Instantiate(ctx)
	return err
}

func serve[Request any](answer func(*host, context.Context, Request) (any, error)) func(context.Context, api.Module, uint32, uint32) uint32 {
	return func(ctx context.Context, m api.Module, at, size uint32) uint32 {
		h := hostOf(ctx)
		var request Request
		var reply any
		var err error
		text, inside := m.Memory().Read(at, size)
		*h.call.made++
		switch {
		case *h.call.made > maxHostCalls:
			err = wire.Errorf(wire.CodeQuotaExceeded, "one invocation, with those that it leads to, may make %d requests and calls", maxHostCalls)
		case !inside || size > maxMessageBytes || json.Unmarshal(text, &request) != nil:
			err = refuse("the request is not JSON of the right form, or is over %d MiB", maxMessageBytes>>20)
		default:
			reply, err = answer(h, ctx, request)
		}
		if err != nil {
			reply = map[string]any{"error": wire.AsError(err, wire.CodeInvalidRequest)}
		}
		h.reply, _ = json.Marshal(reply) // all of it is ours, or checked
		return uint32(len(h.reply))
	}
}

// An httpMessage is a request, with a method and a URL, or a reply, with a status.
type httpMessage struct {
	Method  string            `json:"method,omitempty"`
	URL     string            `json:"url,omitempty"`
	Status  int               `json:"status,omitempty"`
	Headers map[string]string `json:"headers"`
	Body    string            `json:"body"`
	// Exact takes the place of a body that is not UTF-8.
	Exact []byte `json:"body_base64,omitempty"`
}

func (h *host) request(ctx context.Context, in httpMessage) (any, error) {
	if h.client == nil {
		transport, err := h.call.World.Transport(h.build.granted(CapabilityHTTP), h.build.granted(capabilitySecret))
		if err != nil {
			return nil, err
		}
		h.client = &http.Client{Transport: transport} // so each redirect is checked anew
	}
	request, err := http.NewRequestWithContext(ctx, cmp.Or(in.Method, http.MethodGet), in.URL, bytes.NewReader(append(in.Exact, in.Body...)))
	if err != nil {
		return nil, err
	}
	for name, value := range in.Headers {
		request.Header.Set(name, value)
	}
	response, err := h.client.Do(request)
	if err != nil {
		return nil, wire.AsError(err, wire.CodeProviderUnavailable)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxMessageBytes+1))
	if err != nil {
		return nil, wire.AsError(err, wire.CodeProviderUnavailable)
	}
	if len(body) > maxMessageBytes {
		return nil, wire.Errorf(wire.CodeTooLarge, "the reply's body is over the limit of %d MiB", maxMessageBytes>>20)
	}
	out := httpMessage{Status: response.StatusCode, Headers: map[string]string{}, Exact: body}
	for name := range response.Header {
		out.Headers[name] = response.Header.Get(name)
	}
	if utf8.Valid(body) {
		out.Body, out.Exact = string(body), nil
	}
	return out, nil
}

type nestedCall struct {
	Name  string          `json:"name"`
	Input json.RawMessage `json:"input"`
}

func (h *host) invoke(ctx context.Context, in nestedCall) (any, error) {
	var callee *Build
	var err error
	switch {
	case !slices.Contains(h.build.granted(capabilityInvoke), in.Name):
		err = wire.Errorf(wire.CodePermissionDenied, "the extension %s has not been granted invoke:%.48q", h.build.Name, in.Name)
	case h.call.depth+1 == maxDepth:
		err = wire.Errorf(wire.CodePermissionDenied, "a chain of calls may have %d extensions", maxDepth)
	default:
		callee, err = h.runtime.registry.Approved(ctx, h.build.Tenant, in.Name)
	}
	o := Outcome{Status: wire.StatusRefused, Error: wire.AsError(err, wire.CodeInternal)}
	if err == nil {
		call := h.call
		call.Input, call.depth = in.Input, call.depth+1
		if in.Input == nil {
			call.Input = []byte("{}")
		}
		o = h.runtime.Invoke(ctx, callee, call)
	}
	h.call.World.Nested(in.Name, callee, o)
	switch {
	case o.Error != nil:
		return nil, o.Error
	case o.Status != wire.StatusCompleted || o.Code != 0 || !json.Valid(o.Stdout):
		return nil, wire.Errorf(wire.CodeInternal, "%s ended as %s with exit code %d, or wrote no JSON: %.300s", in.Name, o.Status, o.Code, o.Stderr)
	}
	return map[string]json.RawMessage{"output": o.Stdout}, nil
}
