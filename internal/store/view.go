package store

import (
	"context"
	"math/big"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/store/quotas"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A View is the part of a store that can only read. It is all that a call is decided with.
type View struct {
	*sqldb.Digester
	Damaged func() bool
	Claims  interface {
		Met(ctx context.Context, call effect.Call, hold time.Duration) ([]effect.Claim, error)
		OldNames(call *tool.Call, identities func() []string, effectKey string) []effect.Names
		HasYielded(ctx context.Context, session string) bool
	}
	Journal interface {
		Call(ctx context.Context, id tool.ExecutionID) (*pb.Call, error)
		FirstOutputs(ctx context.Context, session string, values []string) (map[string]*pb.ToolResult, error)
		Spent(ctx context.Context, session, budget string) (int, error)
		Vouching(ctx context.Context, session string, yield func(call *pb.Call, whole string) bool) error
	}
	Approvals interface {
		HasOpen(session string) bool
		Standing(ctx context.Context, q *approval.Question) (approval.Standing, error)
		Escalation(ctx context.Context, id string, whole bool) (*tool.Escalation, error)
		Revoked(ctx context.Context, grant string) (bool, error)
	}
	Quotas interface {
		Used(ctx context.Context, p quotas.Pool) (*big.Rat, error)
		Freeing(ctx context.Context, p quotas.Pool, needed *big.Rat) (freed *big.Rat, at time.Time, err error)
	}
	Exposures interface {
		Exposed(ctx context.Context, session string) bool
		Vouchers(ctx context.Context, s *tool.Session, visit func(text string, approved bool)) error
	}
}

// View gives the store's reading part.
func (s *Store) View() *View {
	return &View{Digester: s.Digester, Damaged: s.Damaged, Claims: s.Claims, Journal: s.Journal, Approvals: s.Approvals, Quotas: s.Quotas, Exposures: s.Exposures}
}
