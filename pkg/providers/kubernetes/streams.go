package kubernetes

import (
	"context"
	"errors"
	"io"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/sandyard-project/sandyard/internal/guest"
)

// needsSPDY reports whether to try again without a WebSocket, which older servers and some proxies lack.
func needsSPDY(err error) bool {
	return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
}

// streamConfig acts as the cluster's user.
func (c *cluster) streamConfig() *rest.Config {
	config := rest.CopyConfig(c.config)
	if c.user != nil {
		config.Impersonate = rest.ImpersonationConfig{UserName: c.user.User, Groups: c.user.Groups}
	}
	return config
}

// exec runs a command in a container. It needs both outputs; the input may be nil.
func (c *cluster) exec(ctx context.Context, at place, container string, argv []string, stdio remotecommand.StreamOptions) error {
	r := c.request("POST", pods, at.namespace).Name(at.name).SubResource("exec").
		Param("container", container).Param("stdout", "true").Param("stderr", "true")
	if stdio.Stdin != nil {
		r.Param("stdin", "true")
	}
	for _, argument := range argv {
		r.Param("command", argument)
	}
	config := c.streamConfig()
	websocket, err := remotecommand.NewWebSocketExecutor(config, http.MethodGet, r.URL().String())
	if err != nil {
		return err
	}
	fallback, err := remotecommand.NewSPDYExecutor(config, http.MethodPost, r.URL())
	if err != nil {
		return err
	}
	executor, err := remotecommand.NewFallbackExecutor(websocket, fallback, needsSPDY)
	if err != nil {
		return err
	}
	return executor.StreamWithContext(ctx, stdio)
}

// relay is the way.carry of routeExec.
func (c *cluster) relay(ctx context.Context, at place, in io.Reader, out io.Writer) error {
	argv := []string{guestPath, guest.CommandRelay, "unix", guestSocket}
	return c.exec(ctx, at, mainContainer, argv, remotecommand.StreamOptions{Stdin: in, Stdout: out, Stderr: io.Discard})
}

// forward is the way.carry of routePortForward.
func (c *cluster) forward(ctx context.Context, at place, in io.Reader, out io.Writer) error {
	conn, err := c.openForwarding(at)
	if err != nil {
		return err
	}
	hangUp := func() { _ = conn.Close() }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()

	open := func(streamType string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, streamType)
		headers.Set(corev1.PortHeader, guestPort)
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return conn.CreateStream(headers)
	}
	complaints, err := open(corev1.StreamTypeError)
	if err != nil {
		return err
	}
	data, err := open(corev1.StreamTypeData)
	if err != nil {
		return err
	}
	complaint := make(chan []byte, 1)
	go func() {
		text, _ := io.ReadAll(io.LimitReader(complaints, 1<<10)) // a broken connection shows in data too
		complaint <- text
	}()
	go func() { _, _ = io.Copy(data, in) }() // likewise
	if _, err := io.Copy(out, data); err != nil {
		return err
	}
	_ = data.Reset() // unsent bytes would hold the complaint up
	if text := <-complaint; len(text) > 0 {
		return errors.New(string(text))
	}
	return nil
}

func (c *cluster) openForwarding(at place) (httpstream.Connection, error) {
	config, url := c.streamConfig(), c.request("POST", pods, at.namespace).Name(at.name).SubResource("portforward").URL()
	websocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(url, config)
	if err != nil {
		return nil, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(config)
	if err != nil {
		return nil, err
	}
	fallback := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, url)
	conn, _, err := portforward.NewFallbackDialerForStreaming(websocket, fallback, needsSPDY).Dial(portforward.PortForwardProtocolV1Name)
	return conn, err
}
