// Package effects is the ledger of effect keys: which call holds each named effect.
package effects

import (
	"context"
	"errors"
	"fmt"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// ErrTaken refuses a call whose effect another call took after the chain had found it free.
var ErrTaken = errors.New("another call holds this effect")

// Expiries drop what is older than the retention time.
var Expiries = []string{
	`DELETE FROM effects WHERE name IN (SELECT name FROM effects e WHERE expires < ? AND NOT ` + journal.IsUnresolved("e.execution") + ` LIMIT 200)`,
}

// Effects is safe for concurrent use.
type Effects struct {
	db  *sqldb.DB
	now func() time.Time
}

// New makes the ledger.
func New(db *sqldb.DB, now func() time.Time) *Effects { return &Effects{db, now} }

// Holder is the call that holds an effect.
type Holder struct {
	ID tool.ExecutionID
	// Digest identifies its arguments.
	Digest  string
	Running bool
}

// A call that is running or unresolved holds its effect past the window. One that failed holds none.
var holderQuery = fmt.Sprintf(`SELECT c.id, c.digest, c.status FROM effects e JOIN calls c ON c.id = e.execution
	WHERE e.name = ? AND c.status <> %d AND (e.expires > ? OR c.status = %d OR %s)`, tool.Failed, tool.Open, journal.IsUnresolved("c.id"))

// Holder returns nil if the effect is free.
func (e *Effects) Holder(ctx context.Context, name string) (*Holder, error) {
	return e.holder(e.db.Reader(ctx), name)
}

func (e *Effects) holder(c sqldb.Conn, name string) (*Holder, error) {
	var (
		h      Holder
		status tool.Status
	)
	err := c.One(holderQuery, []any{name, e.now().UnixMicro()}, &h.ID, &h.Digest, &status)
	if errors.Is(err, sqldb.ErrNotFound) {
		return nil, nil
	}
	h.Running = status == tool.Open
	return &h, err
}

// Take returns the charge that gives a free effect to a call. It refuses with ErrTaken.
func (e *Effects) Take(name string, by tool.ExecutionID, until time.Time) func(sqldb.Conn) error {
	return func(c sqldb.Conn) error {
		if err := c.Lock("effect", "", name); err != nil {
			return err
		}
		if h, err := e.holder(c, name); err != nil {
			return err
		} else if h != nil {
			return ErrTaken
		}
		return c.Do(`INSERT INTO effects (name, execution, expires) VALUES (?, ?, ?)
			ON CONFLICT (name) DO UPDATE SET execution = excluded.execution, expires = excluded.expires`, name, string(by), until.UnixMicro())
	}
}

// Refund undoes Take for a call that changed nothing.
func Refund(c sqldb.Conn, call *pb.Call) error {
	return c.Do(`DELETE FROM effects WHERE execution = ?`, call.GetResult().GetExecutionId())
}
