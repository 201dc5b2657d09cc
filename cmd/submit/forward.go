package main

import (
	"context"
	"fmt"
	"net"
	"os/signal"
	"strconv"
	"strings"
)

type forwardCommand struct {
	sessionFlags
	Ports string `arg:"" name:"[local:]port" help:"The sandbox's port, after another one for here if you like. 0 picks a free one."`
}

func (c *forwardCommand) Run(a *app) error {
	local, remote, both := strings.Cut(c.Ports, ":")
	if !both {
		remote = local
	}
	_, err1 := strconv.ParseUint(local, 10, 16)
	port, err2 := strconv.ParseUint(remote, 10, 16)
	if err1 != nil || err2 != nil {
		return fmt.Errorf("%.40q is not PORT or LOCAL:PORT, such as 8000 or 9000:8000", c.Ports)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:"+local)
	if err != nil {
		return fmt.Errorf("%w; name another port for here, as in 0:%d", err, port)
	}
	defer listener.Close()
	fleet, err := a.connect()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(traced(context.Background()), stopSignals()...)
	defer stop()
	tunnel, err := fleet.Forward(ctx, int(port), c.options())
	if err == nil {
		defer tunnel.Close()
		fmt.Printf("%s -> port %d of the sandbox\n", listener.Addr(), port)
		err = tunnel.Serve(ctx, listener)
	}
	if ctx.Err() != nil {
		return nil // that is how it is meant to end
	}
	return err
}
