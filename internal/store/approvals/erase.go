package approvals

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// Erase drops the subject's escalations and grants. A widened grant for always is the operator's rule for everybody,
// and only forgets who asked.
func (a *Approvals) Erase(ctx context.Context, s tool.Subject) error {
	return a.change(ctx, func(tx *sqldb.Tx) error {
		const theirs = ` FROM escalations WHERE ? IN ('', session) AND ? IN ('', principal)`
		tx.Do(`DELETE FROM askers WHERE escalation IN (SELECT id`+theirs+`)`, s.Session, s.Principal)
		tx.Do(`DELETE`+theirs, s.Session, s.Principal)
		var given []*tool.Grant
		err := grants(tx.Reader, `WHERE ? IN ('', session)`, []any{s.Session}, func(_ int64, g *tool.Grant) bool {
			if s.Has(g.Session, g.Principal) {
				given = append(given, g)
			}
			return true
		})
		for _, g := range given {
			if g.Scope != tool.Always || !g.Reach.Widened() {
				tx.Do(`DELETE FROM grants WHERE id = ?`, g.ID)
				continue
			}
			g.Session, g.Principal = "", ""
			record, err := proto.Marshal(wire.Grant(g))
			if err != nil {
				return err
			}
			tx.Do(`UPDATE grants SET session = '', record = ? WHERE id = ?`, record, g.ID)
		}
		return err
	})
}
