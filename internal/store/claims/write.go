package claims

import (
	"cmp"
	"context"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A Wish is what a call wants to claim, and why it may.
type Wish struct {
	effect.Call
	// Hold is effects.hold.
	Hold time.Duration
	// Stands reports whether the call may still start, given the claims that it meets now.
	Stands func([]effect.Claim) bool
	// EffectID is the one that the call is sent with. Began is set if an earlier call was sent with it first.
	EffectID string
	Began    time.Time
}

// Wish gives what a call is to claim. It stands for as long as the verdict on the call is the same.
func (c *Claims) Wish(r effect.Repeat, s effect.Settings, effectID string) *Wish {
	w := &Wish{Call: r.Call, Hold: s.Hold, EffectID: effectID}
	w.Stands = func(earlier []effect.Claim) bool { return s.Decide(r.Call, earlier, c.now()).Action == r.Action }
	if r.Action == effect.Resume {
		w.Began = r.Cause.Began
	}
	return w
}

// Bare reports whether the call claims nothing that outlasts its caller's hearing of it.
func (w *Wish) Bare() bool {
	return w.Key.Name == "" && w.Message == "" && w.Effect == "" && !w.MayYield
}

// Check refuses with ErrOvertaken unless the wish stands. No other transaction can change that until this one ends.
func (c *Claims) Check(tx *sqldb.Tx, w *Wish) error {
	for _, name := range [...]string{w.Key.Name, w.Effect, w.Identity} {
		if name != "" {
			tx.Lock("claim", name)
		}
	}
	found, err := c.met(tx.Reader, w.Call, c.now().Add(-w.Hold))
	if err == nil && !w.Stands(found) {
		return ErrOvertaken
	}
	return err
}

// Take is Check, and records that the call runs.
func (c *Claims) Take(tx *sqldb.Tx, w *Wish, owner string) error {
	if err := c.Check(tx, w); err != nil {
		return err
	}
	if w.Yielded {
		tx.Do(`DELETE FROM claims WHERE execution = ?`, w.ID)
	}
	now := c.now()
	insert(tx, effect.Claim{
		ID: w.ID, Names: w.Names, State: effect.Running, Caller: w.Caller(), EffectID: w.EffectID,
		Began: cmp.Or(w.Began, now), Since: now, Window: w.Window, Yielded: w.Yielded,
	}, owner)
	if w.Tool != "" {
		// A call that is run again under its own key does not follow itself.
		tx.Do(`UPDATE claims SET followed = 1 WHERE session = ? AND tool = ? AND caller = `+unheard+` AND followed = 0
			AND (key = '' OR key <> ? OR position <> ?)`, w.Session, w.Tool, w.Key.Name, "@"+w.Key.Position)
	}
	return nil
}

const insertClaim = `INSERT INTO claims (execution, state, caller, owner, session, principal, key, position, request, root, message, slot,
	identity, asked, tool, effect, effect_id, began, since, span, yielded) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`

func values(c effect.Claim, owner string) []any {
	position := "@" + c.Key.Position
	if c.State == effect.Closed {
		position = ""
	}
	return []any{
		c.ID, c.State, c.Caller, owner, c.Session, c.Principal, c.Key.Name, position, c.Key.Request, c.Key.Root, c.Message, c.Slot,
		c.Identity, c.Asked, c.Tool, c.Effect, c.EffectID, c.Began, c.Since, c.Window.Microseconds(), c.Yielded,
	}
}

func insert(tx *sqldb.Tx, c effect.Claim, owner string) { tx.Do(insertClaim, values(c, owner)...) }

// Yield notes that a call's caller is told RUNNING. A call that has taken nothing yet claims its identity alone,
// so that the same call can join it.
func (c *Claims) Yield(tx *sqldb.Tx, call effect.Call, started bool, owner string) {
	claim := effect.Claim{
		ID: call.ID, Names: effect.Names{Session: call.Session, Principal: call.Principal, Identity: call.Identity},
		State: effect.Asking, Caller: effect.Waiting, Began: c.now(), Since: c.now(), Yielded: true,
	}
	if started {
		claim.State = effect.Running
	}
	tx.Do(insertClaim+` ON CONFLICT (execution) DO UPDATE SET yielded = 1, caller = excluded.caller`, values(claim, owner)...)
}

// An End is how a call that has claims ended.
type End struct {
	State effect.State
	// Unheard says that its caller is not about to be told that it took effect.
	Unheard bool
	// Unfinished says that it is a script which may be sent again under its key.
	Unfinished bool
	// Wish is nil for a call whose sidecar died.
	Wish *Wish
}

// End records how a call ended.
func (c *Claims) End(tx *sqldb.Tx, id tool.ExecutionID, e End) {
	update, args := `UPDATE claims SET state = ?, since = ?`, []any{e.State, c.now(), id}
	if e.State == effect.Unknown {
		update += `, listed = 1`
	}
	switch {
	case e.Unfinished:
		Refund(tx, id)
	case e.Unheard || e.State.InDoubt():
		tx.Do(update+`, caller = `+unheard+` WHERE execution = ?`, args...)
	case e.State == effect.TookEffect:
		tx.Do(update+` WHERE execution = ?`, args...)
	case e.Wish.Bare():
		tx.Do(`DELETE FROM claims WHERE execution = ?`, id)
	default:
		tx.Do(update+`, caller = `+heard+` WHERE execution = ?`, args...)
	}
	if e.State == effect.TookEffect && e.Wish != nil && e.Wish.Tool != "" {
		tx.Do(`UPDATE claims SET moved_on = 1 WHERE session = ? AND state = `+mayHaveActed+` AND moved_on = 0`, e.Wish.Session)
	}
}

// Refund takes back the claims of a call that never reached its tool. That its caller was told RUNNING stays known.
func Refund(tx *sqldb.Tx, id tool.ExecutionID) {
	tx.Do(`DELETE FROM claims WHERE execution = ? AND yielded = 0`, id)
	tx.Do(`UPDATE claims SET state = `+didNotAct+`, caller = `+heard+`, key = '', message = '', effect = '' WHERE execution = ?`, id)
}

// CloseKey makes sure that no call starts under the key from now on.
func (c *Claims) CloseKey(ctx context.Context, session, key string) error {
	return c.db.Write(ctx, sqldb.Synced, func(tx *sqldb.Tx) error {
		name := c.names.Key(session, key)
		tx.Lock("claim", name)
		closeKey(tx, name, c.now())
		return nil
	})
}

func closeKey(tx *sqldb.Tx, name string, at time.Time) {
	closed := effect.Claim{ID: tool.ExecutionID(name), Names: effect.Names{Key: effect.Key{Name: name}}, State: effect.Closed, Caller: effect.Heard, Began: at, Since: at}
	tx.Do(insertClaim+` ON CONFLICT (execution) DO NOTHING`, values(closed, "")...)
}

func (c *Claims) update(ctx context.Context, statement string, args ...any) error {
	return c.db.Write(ctx, sqldb.Committed, func(tx *sqldb.Tx) error {
		tx.Do(statement, args...)
		return nil
	})
}

// Collect notes that somebody has got a result that the call's own caller had not heard.
func (c *Claims) Collect(ctx context.Context, id tool.ExecutionID) error {
	return c.update(ctx, `UPDATE claims SET collected = ? WHERE execution = ? AND collected = 0`, c.now(), id)
}

// Erase drops the claims of a call that is known to have changed nothing. Any other's stay.
func Erase(tx *sqldb.Tx, id tool.ExecutionID) {
	tx.Do(`DELETE FROM claims WHERE execution = ? AND state = `+didNotAct, id)
}
