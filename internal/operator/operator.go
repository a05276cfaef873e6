// Package operator is what is done to calls from outside: approving, interrupting and erasing them, and settling and
// verifying those that are in doubt. It runs no call of a model's.
package operator

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/decide/policy"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/interceptor"
	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/store"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/hosted"
)

// Service is safe for concurrent use. Its fields are set before its first use.
type Service struct {
	Chain   *interceptor.Chain
	Catalog *catalog.Catalog
	Store   *store.Store
	Secrets *secret.Set
	Hosts   *hosted.Hosts
	// Erasers remove what is kept of a subject, and of its calls, outside the store.
	Erasers []func(tool.Subject, []tool.ExecutionID) error
	Now     func() time.Time
	Log     *slog.Logger

	// Started is when the sidecar began to take connections.
	Started time.Time
}

// Approver returns an approver's part of the config in force, or nil.
func (s *Service) Approver(name string) *approval.Approver { return s.Chain.Settings().Approvers[name] }

var anyObject = arguments.NewSchema([]byte(`{"type":"object"}`))

// storedInput is a stored call as a condition sees it. One that cannot be read now has only its
// arguments, so that no condition on its paths or commands fits.
func (s *Service) storedInput(ctx context.Context, name, args string, session tool.Session) policy.Input {
	if input, err := s.Chain.Reread(ctx, name, args, session); err == nil {
		return input
	}
	return policy.Input{Tool: name, Session: &session, Args: func() map[string]any { return anyObject.WithDefaults([]byte(args)) }}
}

func notTheirs(by approval.Actor, id string) error {
	return fmt.Errorf("%w: %s is not for %s to decide", approval.ErrForbidden, id, by)
}
