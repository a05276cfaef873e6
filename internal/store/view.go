package store

import (
	"context"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/decide/gate"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A View is the part of a store that can only read. It is all that a call is decided with.
type View struct {
	gate.Ledgers
	Names   effect.Namer
	Damaged func() bool
	Claims  interface {
		Met(ctx context.Context, call effect.Call, hold time.Duration) ([]effect.Claim, error)
		OldNames(call *tool.Call, identities func() []string, effectKey string) []effect.Names
		HasYielded(ctx context.Context, session string) bool
	}
}

// View gives the store's reading part.
func (s *Store) View() *View {
	ledgers := gate.Ledgers{Digest: s.Digest, Journal: s.Journal, Approvals: s.Approvals, Pools: s.Quotas, Exposures: s.Exposures}
	return &View{Ledgers: ledgers, Names: s.Digest, Damaged: s.Damaged, Claims: s.Claims}
}
