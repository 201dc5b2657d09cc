package mcp

import (
	"context"
	"fmt"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/sourcegraph/conc"
)

const heartbeat = time.Second

// A progress tells a caller that asked for it that its call is alive, and what holds it up.
type progress struct {
	news   chan string
	done   chan struct{}
	sender conc.WaitGroup
}

func startProgress(ctx context.Context, request *sdk.CallToolRequest) *progress {
	p := &progress{news: make(chan string, 8), done: make(chan struct{})}
	if token := request.Params.GetProgressToken(); token != nil {
		p.sender.Go(func() { p.send(ctx, request.Session, token) })
	}
	return p
}

func (p *progress) send(ctx context.Context, session *sdk.ServerSession, token any) {
	began, beat := time.Now(), time.NewTicker(heartbeat)
	defer beat.Stop()
	for count := 1.0; ; count++ {
		var message string
		select {
		case <-p.done:
			return
		case <-ctx.Done():
			return
		case message = <-p.news:
		case <-beat.C:
			message = fmt.Sprintf("waiting for the sandbox (%v)", time.Since(began).Round(time.Second))
		}
		if session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ProgressToken: token, Progress: count, Message: message}) != nil {
			return
		}
	}
}

// say never blocks: a caller that does not keep up misses the message.
func (p *progress) say(message string) {
	select {
	case p.news <- message:
	default:
	}
}

// stop returns once nothing more will be sent, since no notification may follow the result.
func (p *progress) stop() {
	close(p.done)
	p.sender.Wait()
}
