package mcpserver

import (
	"context"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// relay tells the client of a call's events, as progress if it asked for that and else as logs. Progress
// also comes at each heartbeat, since many clients then wait on. Events
// that a slow client leaves no room for are dropped. stop returns once the others have been sent.
func relay(ctx context.Context, request *sdk.CallToolRequest, heartbeat time.Duration) (progress func(tool.Event), stop func()) {
	var sender sync.WaitGroup
	events, stopped := make(chan tool.Event, 64), make(chan struct{})
	sender.Go(func() { tell(ctx, request, heartbeat, events, stopped) })
	progress = func(e tool.Event) {
		select {
		case events <- e:
		default:
		}
	}
	return progress, func() {
		close(stopped)
		sender.Wait()
	}
}

func tell(ctx context.Context, request *sdk.CallToolRequest, heartbeat time.Duration, events <-chan tool.Event, stopped <-chan struct{}) {
	token, done := request.Params.GetProgressToken(), 0.0
	send := func(e tool.Event) {
		if done++; token != nil {
			_ = request.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ProgressToken: token, Progress: done, Message: e.Text})
		} else {
			_ = request.Session.Log(ctx, &sdk.LoggingMessageParams{Level: "info", Data: e.Text}) //nolint:staticcheck // Older revisions have logging.
		}
	}
	reminder := tool.Event{Text: "still running"}
	beat := time.NewTicker(heartbeat)
	defer beat.Stop()
	for {
		select {
		case e := <-events:
			send(e)
			if e.Escalation != nil {
				reminder = tool.Event{Text: "still running, or " + e.Text, Escalation: e.Escalation}
			}
		case <-beat.C:
			if token != nil || reminder.Escalation != nil {
				send(reminder)
			}
		case <-stopped:
			for len(events) > 0 {
				send(<-events)
			}
			return
		}
	}
}
