package approvals

import (
	"context"
	"errors"
	"fmt"
	"math"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// ErrGrantGone refuses a call whose grant ended after the gate had found it.
var ErrGrantGone = errors.New("the grant is spent, revoked or expired")

// live is the condition for a grant that can still be used. It takes the time.
const live = `revoked = 0 AND spent_by = '' AND expires > ?`

// insertGrant files a grant under a name of its escalation that no other grant has.
func (a *Approvals) insertGrant(tx *sqldb.Tx, g *tool.Grant, escalation string) error {
	message := secret.Message(a.secrets.Masker(), wire.Grant(g)).Value()
	g.DecidedBy = message.GetDecidedBy()
	record, err := proto.Marshal(message)
	if err != nil {
		return err
	}
	expires := int64(math.MaxInt64)
	if !g.Expires.IsZero() {
		expires = g.Expires.UnixMicro()
	}
	tx.Do(`INSERT INTO grants (id, escalation, session, tool, scope, digest, definition, behaviour, seen, exact, created, expires, revoked, spent_by, record)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, '', ?)`,
		g.ID, escalation, g.Session, g.Tool, int64(g.Scope), g.Digest, g.Definition, g.Behaviour, g.Seen, !g.Reach.Widened(),
		g.Created.UnixMicro(), expires, record)
	return nil
}

func grants(r sqldb.Reader, clauses string, args []any, yield func(position int64, g *tool.Grant) bool) error {
	var (
		position                            int64
		digest, definition, behaviour, seen string
		record                              []byte
	)
	return r.Each(`SELECT seq, digest, definition, behaviour, seen, record FROM grants `+clauses, args, []any{&position, &digest, &definition, &behaviour, &seen, &record}, func() error {
		stored := &pb.Grant{}
		if err := proto.Unmarshal(record, stored); err != nil {
			return err
		}
		g := wire.FromGrant(stored)
		g.Digest, g.Definition, g.Behaviour, g.Seen = digest, definition, behaviour, seen
		if !yield(position, g) {
			return sqldb.ErrEnough
		}
		return nil
	})
}

// Grants yields the live grants past a position, oldest first. An empty session matches all.
// The single run that comes with a widened grant counts as a part of that, here and in Revoke.
func (a *Approvals) Grants(ctx context.Context, session string, after int64, limit int, yield func(position int64, g *tool.Grant) bool) error {
	return grants(a.db.Reader(ctx), `WHERE seq > ? AND ? IN ('', session) AND id NOT LIKE ? AND `+live+` ORDER BY seq LIMIT ?`,
		[]any{after, session, "%" + approval.OnceSuffix, a.now(), limit}, yield)
}

// Grant returns a grant, also one that has ended.
func (a *Approvals) Grant(ctx context.Context, id string) (found *tool.Grant, err error) {
	err = grants(a.db.Reader(ctx), `WHERE id = ?`, []any{id}, func(_ int64, g *tool.Grant) bool { found = g; return false })
	if err == nil && found == nil {
		return nil, fmt.Errorf("grant %q: %w", id, sqldb.ErrNotFound)
	}
	return found, err
}

// Revoke ends a grant. No call starts on it once Revoke has returned. A second Revoke is harmless.
func (a *Approvals) Revoke(ctx context.Context, id string) error {
	return a.db.Write(ctx, sqldb.Synced, func(tx *sqldb.Tx) error {
		tx.Must(fmt.Errorf("grant %q: %w", id, sqldb.ErrNotFound), `UPDATE grants SET revoked = 1 WHERE id IN (?, ?)`, id, id+approval.OnceSuffix)
		return nil
	})
}

// Use returns the charge that checks that a grant is live, and spends it if it is for one run.
// It refuses with ErrGrantGone.
func (a *Approvals) Use(grant string, by tool.ExecutionID) func(*sqldb.Tx) error {
	return func(tx *sqldb.Tx) error {
		tx.Must(ErrGrantGone, `UPDATE grants SET spent_by = CASE scope WHEN `+once+` THEN ? ELSE '' END WHERE id = ? AND `+live, by, grant, a.now())
		return nil
	}
}

// Refund undoes Use for a call that never reached its tool.
func Refund(tx *sqldb.Tx, call *pb.Call) error {
	if call.GetGrantId() == "" {
		return nil
	}
	// An edited call may have spent more than the grant that it names.
	tx.Do(`UPDATE grants SET spent_by = '' WHERE spent_by <> '' AND spent_by = ?`, call.GetResult().GetExecutionId())
	return nil
}

// Revoked reports whether the operator, or the end of its session, has ended a grant.
func (a *Approvals) Revoked(ctx context.Context, id string) (bool, error) {
	stands, err := a.db.Reader(ctx).Exists(`SELECT 1 FROM grants WHERE id = ? AND revoked = 0`, id)
	return !stands, err
}
