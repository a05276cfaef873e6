package mcp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// maxRounds bounds how often a server may ask for one call to be sent again. Each round waits
	// roundPause longer than the one before.
	maxRounds  = 20
	roundPause = 25 * time.Millisecond
)

var (
	errNeedsInput = errors.New("the server asks for input from a person or a model, which the sidecar does not give")
	errEndless    = fmt.Errorf("it asked for the call to be sent again %d times, which is the limit", maxRounds)
)

// call runs a tool, and goes through the rounds of "input_required" that need no person or model.
func (s *session) call(ctx context.Context, params callParams) (*callResult, error) {
	defer s.begin(ctx)()
	defer s.followProgress(params.Meta.ProgressToken, callOf(ctx).Progress)()
	for round := range maxRounds {
		result := new(callResult)
		err := s.request(ctx, methodCall, result, func(ctx context.Context) error {
			if s.direct != nil {
				return s.direct(ctx, &params)
			}
			_, err := s.client.CallTool(ctx, params.forSDK())
			return err
		})
		if unsent, ok := errors.AsType[unsentError](err); ok && round > 0 {
			return nil, errors.New(unsent.Error()) // An earlier round may have acted.
		}
		if err == nil && !slices.Contains([]string{"", "complete", "input_required"}, result.ResultType) {
			return nil, fmt.Errorf("%w: the resultType %.80q is not known", errMalformed, result.ResultType)
		}
		if err != nil || result.ResultType != "input_required" && len(result.InputRequests) == 0 {
			return result, err
		}
		params.RequestState, params.Responses = result.RequestState, sdk.InputResponseMap{}
		for id, request := range result.InputRequests {
			if request.Method != "roots/list" {
				return nil, errNeedsInput
			}
			params.Responses[id] = &sdk.ListRootsResult{Roots: []*sdk.Root{}} //nolint:staticcheck // Servers still ask.
		}
		if !sleep(ctx, time.Duration(round)*roundPause) {
			return nil, ctx.Err()
		}
	}
	return nil, errEndless
}

// begin notes a call until end is called. One that is given up puts the server in doubt.
func (s *session) begin(ctx context.Context) (end func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.begun++
	number := s.begun
	s.running[number] = true
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.running, number)
		if ctx.Err() != nil {
			s.doubted.raise()
		}
	}
}

// hangs reports whether the server answers nothing within patience, although it is busy with no call
// that anybody waits for. Every server can be asked for its tools, while some die of a ping.
func (s *session) hangs(ctx context.Context, patience time.Duration) bool {
	s.mu.Lock()
	ahead, answers := s.begun, s.answers.Load()
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if _, err := s.listPage(ctx, "", new(toolPage)); err == nil || !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for number := range s.running {
		if number <= ahead {
			return false
		}
	}
	return s.answers.Load() == answers
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
