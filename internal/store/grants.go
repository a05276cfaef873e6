package store

import (
	"context"
	"fmt"
	"math"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/wire"
)

// live is the condition for a grant that can still be used. It takes the time.
const live = `revoked = 0 AND spent_by = '' AND expires > ?`

func insertGrant(c conn, g *tool.Grant) error {
	record, err := proto.Marshal(wire.Grant(g))
	if err != nil {
		return err
	}
	expires := int64(math.MaxInt64)
	if !g.Expires.IsZero() {
		expires = g.Expires.UnixMicro()
	}
	return c.do(`INSERT INTO grants (id, escalation, session, tool, scope, digest, definition, created, expires, revoked, spent_by, record)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0, '', ?)`,
		g.ID, g.EscalationID, column(g.Session), g.Tool, int64(g.Scope), g.Digest, g.Definition, g.Created.UnixMicro(), expires, record)
}

func grants(c conn, clauses string, args []any, yield func(position int64, g *tool.Grant) bool) error {
	var (
		position           int64
		digest, definition string
		record             []byte
	)
	return c.each(`SELECT seq, digest, definition, record FROM grants `+clauses, args, []any{&position, &digest, &definition, &record}, func() error {
		stored := &pb.Grant{}
		if err := proto.Unmarshal(record, stored); err != nil {
			return err
		}
		g := wire.FromGrant(stored)
		if g.Digest, g.Definition = digest, definition; !yield(position, g) {
			return errEnough
		}
		return nil
	})
}

// Grants yields the live grants past a position, oldest first. An empty session matches all.
func (s *Store) Grants(ctx context.Context, session string, after int64, limit int, yield func(position int64, g *tool.Grant) bool) error {
	return grants(s.db.reader(ctx), `WHERE seq > ? AND ? IN ('', session) AND `+live+` ORDER BY seq LIMIT ?`,
		[]any{after, column(session), s.Now().UnixMicro(), limit}, yield)
}

// Revoke ends a grant. No call starts on it once Revoke has returned. A second Revoke is harmless.
func (s *Store) Revoke(ctx context.Context, id string) error {
	return s.db.write(ctx, synced, func(c conn) error {
		n, err := c.exec(`UPDATE grants SET revoked = 1 WHERE id = ?`, column(id))
		if err == nil && n == 0 {
			return refusal{fmt.Errorf("grant %q: %w", id, ErrNotFound)}
		}
		return err
	})
}

// useGrant checks that a grant is live, and spends it if it is for one run.
func (s *Store) useGrant(c conn, grant string, id tool.ExecutionID) error {
	n, err := c.exec(`UPDATE grants SET spent_by = CASE scope WHEN 1 THEN ? ELSE '' END WHERE id = ? AND `+live, string(id), grant, s.Now().UnixMicro())
	if err == nil && n == 0 {
		return refusal{ErrGrantGone}
	}
	return err
}
