package limit

import (
	"context"
	"time"
)

const (
	// memoryPatience is how long a large call waits for memory.
	memoryPatience = 2 * time.Second
	// maxTurningAway is how many messages that found no room are read at once, to be refused.
	maxTurningAway = 2
)

// Intake bounds the memory that large calls take. Messages and their parsed values are counted apart, so that
// calls which hold the one cannot keep each other from the other.
type Intake struct {
	totalMB          func() int
	messages, values Memory
	turningAway      chan struct{}
}

// NewIntake takes the way to read in_flight_mb, which may be reloaded.
func NewIntake(totalMB func() int) *Intake {
	return &Intake{totalMB: totalMB, turningAway: make(chan struct{}, maxTurningAway)}
}

type overloadedKey struct{}

// Overloaded reports whether Reserve found no room for the message that a context belongs to.
func Overloaded(ctx context.Context) bool { return ctx.Value(overloadedKey{}) != nil }

// Reserve is called by an entrance before it reads a message of more than SmallBytes. If no room
// comes in time, the message may be read all the same, and under the returned context its calls are
// refused. It fails only when ctx ends.
func (in *Intake) Reserve(ctx context.Context, size int) (_ context.Context, release func(), _ error) {
	if release, ok := in.take(ctx, &in.messages, MessageCost(size)); ok {
		return ctx, release, nil
	}
	select {
	case in.turningAway <- struct{}{}:
		return context.WithValue(ctx, overloadedKey{}, true), func() { <-in.turningAway }, nil
	case <-ctx.Done():
		return nil, nil, context.Cause(ctx)
	}
}

// RoomToParse reserves the memory for parsing the arguments of a message, and reports whether there was any.
func (in *Intake) RoomToParse(ctx context.Context, arguments ...string) (release func(), ok bool) {
	var cost int64
	for _, a := range arguments {
		cost += ValuesCost(a)
	}
	switch {
	case Overloaded(ctx):
		return nil, false
	case cost == 0:
		return func() {}, true
	}
	return in.take(ctx, &in.values, cost)
}

func (in *Intake) take(ctx context.Context, from *Memory, cost int64) (release func(), ok bool) {
	ctx, cancel := context.WithTimeout(ctx, memoryPatience)
	defer cancel()
	return from.Take(ctx, cost, in.totalMB())
}
