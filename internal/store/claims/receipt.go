package claims

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A Receipt follows the results of writes to their caller. Until it is closed they count as on their way.
//
// That a result was heard is written only after it has been sent, so a crash can make a heard result count as
// unheard, and never the other way round.
type Receipt struct {
	claims *Claims
	// caller ends when the caller leaves.
	caller context.Context

	mu sync.Mutex
	// writes says of each call whether its claim is bare.
	writes  map[tool.ExecutionID]bool
	session string
	// onHearing holds what else is to be written if the caller is sent its results.
	onHearing []update
	unwatch   func() bool
	// left says that the caller's leaving has been written.
	left bool
}

// An update is a statement that takes the id of a call.
type update struct {
	statement string
	id        tool.ExecutionID
}

// Receipt must be closed.
func (c *Claims) Receipt(caller context.Context) *Receipt { return &Receipt{claims: c, caller: caller} }

// Connected reports whether the caller is still there. A nil Receipt has none.
func (r *Receipt) Connected() bool { return r != nil && r.caller.Err() == nil }

// Add follows a write of the session, which is given by its name.
func (r *Receipt) Add(session string, id tool.ExecutionID, bare bool) {
	r.mu.Lock()
	if r.writes == nil {
		r.writes, r.session = map[tool.ExecutionID]bool{}, session
		r.claims.follow(r, true)
		r.unwatch = context.AfterFunc(r.caller, r.noteDeparture)
	}
	r.writes[id], r.left = bare, false
	r.mu.Unlock()
	r.noteDeparture()
}

// AddScript follows the result of a script that has finished, and so those of the writes that Finish gave it.
func (r *Receipt) AddScript(id tool.ExecutionID) {
	r.addUpdate(`UPDATE claims SET caller = `+heard+` WHERE owner = ? AND caller = `+script, id)
}

// AddReported follows the report of a script that has failed, which names the writes that it made.
func (r *Receipt) AddReported(writes []tool.ExecutionID) {
	r.addUpdate(`UPDATE claims SET caller = `+reported+` WHERE execution = ? AND caller = `+script, writes...)
}

// AddAwaited follows the result of a write that took effect to the caller that was told to wait for it.
func (r *Receipt) AddAwaited(id tool.ExecutionID) {
	r.addUpdate(`UPDATE claims SET caller = `+heard+` WHERE execution = ? AND state = `+tookEffect+` AND caller = `+unheard, id)
}

func (r *Receipt) addUpdate(statement string, ids ...tool.ExecutionID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, id := range ids {
		r.onHearing = append(r.onHearing, update{statement, id})
	}
}

// Drop forgets a call whose caller is not given a result that took effect.
func (r *Receipt) Drop(id tool.ExecutionID) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.writes, id)
}

// Close says that the results have been sent, if the caller is still there.
func (r *Receipt) Close() {
	connected := r.Connected()
	if !connected {
		r.noteDeparture()
	}
	writes, updates := r.take()
	if len(writes)+len(updates) == 0 || !connected {
		return
	}
	_ = r.claims.db.Write(context.WithoutCancel(r.caller), sqldb.Background, func(tx *sqldb.Tx) error { // Else they count as unheard.
		for _, id := range slices.Sorted(maps.Keys(writes)) {
			const sent = ` WHERE execution = ? AND state = ` + tookEffect + ` AND caller = ` + waiting
			if writes[id] {
				tx.Do(`DELETE FROM claims`+sent, id)
			} else {
				tx.Do(`UPDATE claims SET caller = `+heard+sent, id)
			}
		}
		for _, u := range updates {
			tx.Do(u.statement, u.id)
		}
		return nil
	})
}

func (r *Receipt) take() (map[tool.ExecutionID]bool, []update) {
	r.mu.Lock()
	defer r.mu.Unlock()
	writes := r.writes
	if writes != nil {
		r.unwatch()
		r.claims.follow(r, false)
	}
	r.writes = nil
	return writes, r.onHearing
}

// noteDeparture returns once the leaving of a caller that has left is written.
func (r *Receipt) noteDeparture() {
	if r.Connected() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.left || len(r.writes) == 0 {
		return
	}
	err := r.claims.db.Write(context.WithoutCancel(r.caller), sqldb.Committed, func(tx *sqldb.Tx) error {
		for _, id := range slices.Sorted(maps.Keys(r.writes)) {
			tx.Do(`UPDATE claims SET caller = `+unheard+`, since = ? WHERE execution = ? AND caller = `+waiting, r.claims.now(), id)
		}
		return nil
	})
	r.left = err == nil
}

func (c *Claims) follow(r *Receipt, on bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.receipts[r.session] == nil {
		c.receipts[r.session] = map[*Receipt]bool{}
	}
	c.receipts[r.session][r] = true
	if !on {
		delete(c.receipts[r.session], r)
	}
	if len(c.receipts[r.session]) == 0 {
		delete(c.receipts, r.session)
	}
}

// noteDepartures keeps a caller that has just given up from overtaking the news of that with its next call.
func (c *Claims) noteDepartures(session string) {
	var gone []*Receipt
	c.mu.Lock()
	for r := range c.receipts[session] {
		if !r.Connected() {
			gone = append(gone, r)
		}
	}
	c.mu.Unlock()
	for _, r := range gone {
		r.noteDeparture()
	}
}

// LoseCallers notes that the callers of dead sidecars have heard nothing.
func (c *Claims) LoseCallers(ctx context.Context) error {
	const lost = `caller <> ` + heard + ` AND caller = ` + waiting + ` AND ` + sqldb.Ownerless
	if found, err := c.db.Reader(ctx).Exists(`SELECT 1 FROM claims WHERE `+lost, c.db.LoneOwner()); !found {
		return err
	}
	return c.update(ctx, `UPDATE claims SET caller = `+unheard+`, since = ? WHERE `+lost, c.now(), c.db.LoneOwner())
}
