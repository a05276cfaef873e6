// Package apis offers the operations of the operator's REST and gRPC services as tools.
package apis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/egress"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tools/remote"
)

const (
	// loadTimeout bounds reflection, and the fetching of a document.
	loadTimeout = 10 * time.Second
	// The wait before a service is asked again doubles from the first to the last.
	firstBackoff = 100 * time.Millisecond
	lastBackoff  = 10 * time.Second
	maxReason    = 4 << 10
)

// Options is what the APIs need.
type Options struct {
	Registrar tool.Registrar
	// Dir is the folder from which the config's paths start.
	Dir     string
	Guard   *egress.Guard
	Secrets *secret.Set
	Now     func() time.Time
	Log     *slog.Logger
}

// Start loads the APIs side by side. They are offered until ctx ends, and wait returns once their connections are closed.
func Start(ctx context.Context, settings Settings, o Options) (wait func()) {
	var running sync.WaitGroup
	safe := text.SafeNames(slices.Collect(maps.Keys(settings)), 32, text.SafeName)
	for name, entry := range settings {
		s := &service{
			Options: o, API: entry, source: tool.Source{Kind: tool.API, ID: name, Prefix: "api__" + safe[name] + "__"},
			web: remote.NewClient(remote.Options{Guard: o.Guard, Secrets: o.Secrets, Now: o.Now, Log: o.Log}),
		}
		s.Log = o.Log.With("api", name)
		// This comes before any call, which might read a credential in the config.
		err := s.expand()
		if fault := cmp.Or(entry.fault, entry.Validate()); fault != nil {
			err = fault
		}
		if err != nil {
			s.publish(tool.Down, nil, fmt.Errorf("its entry in the config cannot be used: %w", err))
			continue
		}
		s.publish(tool.Starting, nil, nil)
		running.Go(func() { s.run(ctx) })
	}
	return running.Wait
}

// awayError is a failure to load that may pass, since it is the service's.
type awayError struct{ error }

func (s *service) run(ctx context.Context) {
	list := s.listOperations
	if s.GRPC != "" {
		conn, err := s.dial()
		if err != nil {
			s.publish(tool.Down, nil, err)
			return
		}
		defer conn.Close()
		list = func(ctx context.Context) ([]Operation, error) { return s.listMethods(ctx, conn) }
	}
	for backoff := firstBackoff; ctx.Err() == nil; backoff = min(2*backoff, lastBackoff) {
		var again <-chan time.Time
		if err := s.load(ctx, list); err != nil && ctx.Err() == nil {
			if s.publish(tool.Down, nil, err); errors.As(err, new(awayError)) {
				again = time.After(backoff)
			}
		}
		select {
		case <-again:
		case <-ctx.Done():
		}
	}
}

func (s *service) load(ctx context.Context, list func(context.Context) ([]Operation, error)) error {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	all, err := list(ctx)
	if err != nil {
		return err
	}
	chosen, err := Choose(all, s.Operations, s.source.Prefix)
	if err != nil {
		return err
	}
	var (
		tools   []tool.Tool
		leftOut []error
	)
	for _, o := range chosen {
		if t, err := o.build(o.Tool); err != nil {
			leftOut = append(leftOut, fmt.Errorf("%s is left out: %w", o.Selector(), err))
		} else {
			tools = append(tools, t)
		}
	}
	if tools == nil {
		return errors.Join(leftOut...)
	}
	s.publish(tool.Up, tools, errors.Join(leftOut...))
	return nil
}

// publish tells the catalog, and the log if there is news. An API that is up may have a flaw.
func (s *service) publish(state tool.SourceState, tools []tool.Tool, flaw error) {
	source := s.source
	source.State, source.Tools = state, tools
	if flaw != nil {
		source.Reason = text.Clip(text.Valid(s.Secrets.Redact(flaw.Error())), maxReason)
	}
	if source.Reason != "" && source.Reason != s.reason {
		s.Log.Warn("an API is down, or lacks operations", "state", state, "reason", source.Reason)
	}
	s.reason = source.Reason
	if err := s.Registrar.Register(source); err != nil && tools != nil {
		s.publish(tool.Down, nil, err)
	}
}
