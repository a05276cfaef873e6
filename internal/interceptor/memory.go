package interceptor

import (
	"context"
	"errors"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// ErrBusy means that a call can be neither run nor refused now, since its key may have run already.
// It is safe to send again.
var ErrBusy = errors.New("the sidecar has no memory to spare for this call now; send it again")

const (
	// memoryPatience is how long a large call waits for memory.
	memoryPatience = 2 * time.Second
	// maxTurningAway is how many messages that found no room are read at once, to be refused.
	maxTurningAway = 2
)

// memory bounds what large calls take. Messages and their parsed values are counted apart, so that
// calls which hold the one cannot keep each other from the other.
type memory struct {
	messages, values limit.Memory
	turningAway      chan struct{}
}

type overloadedKey struct{}

// Overloaded reports whether Reserve found no room for the message that a context belongs to.
func Overloaded(ctx context.Context) bool { return ctx.Value(overloadedKey{}) != nil }

// Reserve is called by an entrance before it reads a message of more than limit.SmallBytes. If no room
// comes in time, the message may be read all the same, and under the returned context its calls are
// refused. It fails only when ctx ends.
func (c *Chain) Reserve(ctx context.Context, size int) (_ context.Context, release func(), _ error) {
	if release, ok := c.take(ctx, &c.memory.messages, limit.MessageCost(size)); ok {
		return ctx, release, nil
	}
	select {
	case c.memory.turningAway <- struct{}{}:
		return context.WithValue(ctx, overloadedKey{}, true), func() { <-c.memory.turningAway }, nil
	case <-ctx.Done():
		return nil, nil, context.Cause(ctx)
	}
}

func (c *Chain) take(ctx context.Context, from *limit.Memory, cost int64) (release func(), ok bool) {
	ctx, cancel := context.WithTimeout(ctx, memoryPatience)
	defer cancel()
	return from.Take(ctx, cost, c.settings.Load().Limits.InFlightMB)
}

// roomToParse reserves the memory for parsing a message's arguments, and reports whether there was any.
func (c *Chain) roomToParse(ctx context.Context, cost int64) (release func(), ok bool) {
	switch {
	case Overloaded(ctx):
		return nil, false
	case cost == 0:
		return func() {}, true
	}
	return c.take(ctx, &c.memory.values, cost)
}

// keyMayHaveRun reports whether a refusal, which says that the tool never ran, could be untrue.
func (c *Chain) keyMayHaveRun(ctx context.Context, request *tool.Request) bool {
	return !request.Key.IsZero() && c.Store.Journal.Knows(ctx, request.Session.ID, request.Key.Name)
}

// turnAway refuses and records a call without reading its arguments.
func (c *Chain) turnAway(ctx context.Context, request tool.Request) *tool.Result {
	request.Key, request.RawArguments = tool.Key{}, "[the arguments of a call that found no memory are not kept]"
	r := c.newRun(request, nil)
	r.turnedAway = true
	return c.start(ctx, r)
}

func (c *Chain) noMemory(context.Context, *pass) *tool.Result {
	e := tool.Errorf(tool.ResourceExhausted, tool.CodeOverloaded, "%sLarge calls are using the %d MB that the sidecar has for them. Try again shortly.",
		denied, c.settings.Load().Limits.InFlightMB)
	e.Retryable, e.RetryAfter, e.Stage = true, time.Second, "admit"
	return tool.Refuse(e)
}
