// Package claims is the ledger that says whether a call has happened already. A call that is keyed, or may
// write, has one row, with its claims on its key, its message, its identity, its tool and its effect key.
package claims

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// The states and the callers as the table holds them. An index is used only by a query that spells out its condition.
const (
	mayHaveActed = "1"
	running      = "2"
	tookEffect   = "3"
	didNotAct    = "4"
	asking       = "7"

	unheard  = "0"
	waiting  = "1"
	script   = "2"
	heard    = "3"
	reported = "4"
	silent   = "5"
)

// Expiries drop what is older than the retention time. What waits to be settled stays.
var Expiries = []string{
	`DELETE FROM claims WHERE execution IN (SELECT execution FROM claims WHERE listed = 0 AND began < $1 AND since + span < $1 AND collected < $1
		AND state NOT IN (` + running + `, ` + asking + `) AND NOT (state = ` + mayHaveActed + ` AND effect <> '') LIMIT 200)`,
}

// Claims is safe for concurrent use.
type Claims struct {
	db    *sqldb.DB
	names effect.Namer
	now   func() time.Time
	// old says that some rows have the names of an earlier release.
	old atomic.Bool

	mu sync.Mutex
	// receipts holds those that have a call, by the digest of their session.
	receipts map[string]map[*Receipt]bool
	// unsaved holds the calls whose ends could not be written.
	unsaved map[tool.ExecutionID]bool
	// reads holds, by their key's name, the claims of reads that may have no row. A list in it never changes.
	reads map[string][]effect.Claim
	ended []endedRead
}

// New makes the ledger. LookForOld must follow.
func New(db *sqldb.DB, now func() time.Time) *Claims {
	return &Claims{db: db, names: db.Digest, now: now, receipts: map[string]map[*Receipt]bool{}, unsaved: map[tool.ExecutionID]bool{}, reads: map[string][]effect.Claim{}}
}

const (
	afterCaller = `, session, principal, key, position, request, root, message, slot, identity, asked, tool, effect,
	effect_id, began, since, span, collected, lingers, yielded, listed, followed, moved_on FROM claims WHERE `
	columns = `SELECT execution, state, caller` + afterCaller
	// asSilent is columns with Silent for each row's caller.
	asSilent = `SELECT execution, state, ` + silent + afterCaller
)

func read(r sqldb.Reader, query string, args ...any) (all []effect.Claim, err error) {
	var (
		c    effect.Claim
		span int64
	)
	err = r.Each(query, args, []any{
		&c.ID, &c.State, &c.Caller, &c.Session, &c.Principal, &c.Key.Name, &c.Key.Position, &c.Key.Request, &c.Key.Root, &c.Message, &c.Slot,
		&c.Identity, &c.Asked, &c.Tool, &c.Effect, &c.EffectID, &c.Began, &c.Since, &span, &c.Collected, &c.Lingers, &c.Yielded, &c.Listed, &c.Followed, &c.MovedOn,
	}, func() error {
		c.Key.Position, c.Window = strings.TrimPrefix(c.Key.Position, "@"), time.Duration(span)*time.Microsecond
		all = append(all, c)
		return nil
	})
	return all, err
}

// lookUp is the one query. It has a part for each kind of claim, and leaves out only rows that no verdict can rest on.
// Claims on a tool that hold for a time only are read from since on.
func (c *Claims) lookUp(r sqldb.Reader, call effect.Call, n effect.Names, since time.Time) ([]effect.Claim, error) {
	var (
		parts []string
		args  []any
	)
	part := func(wanted bool, query string, values ...any) {
		if wanted {
			parts, args = append(parts, query), append(args, values...)
		}
	}
	sinceHere := since
	if !call.Shared {
		sinceHere = time.Time{}
	}
	byTool := call.Held() && n.Tool != "" && call.Effect == ""
	// The first rows of a key say whether it is closed, and what was sent under it.
	part(n.Key.Name != "", `SELECT * FROM (`+columns+`key = ? AND key <> '' ORDER BY position LIMIT 4) first`, n.Key.Name)
	part(n.Key.Position != "", columns+`key = ? AND key <> '' AND position = ?`, n.Key.Name, "@"+n.Key.Position)
	part(n.Message != "", columns+`message = ? AND message <> ''`, n.Message)
	part(n.Effect != "", columns+`effect = ? AND effect <> ''`, n.Effect)
	part(n.Identity != "", columns+`identity = ? AND caller <> `+heard, n.Identity)
	part(n.Identity != "" && call.Held(), columns+`asked = ? AND asked <> '' AND caller <> `+heard, n.Identity)
	part(byTool, columns+`session = ? AND tool = ? AND since >= ? AND caller = `+unheard, call.Session, n.Tool, sinceHere)
	part(byTool && call.Named, columns+`principal = ? AND tool = ? AND since >= ? AND caller = `+unheard, call.Principal, n.Tool, since)
	part(byTool && c.db.Shared(), asSilent+`caller = `+waiting+` AND tool = ? AND (session = ? OR principal = ?)
		AND ? NOT IN (identity, asked) AND began < ? AND `+sqldb.Silent, n.Tool, call.Session, call.Principal, call.Identity, call.Arrived, c.db.Self(), call.Arrived)
	if len(parts) == 0 {
		return nil, nil
	}
	return read(r, strings.Join(parts, " UNION ALL "), args...)
}

func (c *Claims) met(r sqldb.Reader, call effect.Call, since time.Time) ([]effect.Claim, error) {
	found, err := c.lookUp(r, call, call.Names, since)
	for i, claim := range found {
		// A call that was edited is the same as the one that its model sent, but is not to be resumed as that.
		if claim.Asked != "" && claim.Asked == call.Identity {
			found[i].Identity, found[i].EffectID = claim.Asked, ""
		}
	}
	if err != nil || len(call.Old) == 0 {
		return found, err
	}
	return c.withOld(r, call, since, found)
}

// Met returns the claims that a call meets. A claim may stand in it twice. hold is effects.hold.
//
// It is exact as to the callers of this sidecar: one that has left, or has been sent its result, counts as such.
func (c *Claims) Met(ctx context.Context, call effect.Call, hold time.Duration) ([]effect.Claim, error) {
	if call.Held() {
		c.noteDepartures(call.Session)
	}
	since, reads := c.now().Add(-hold), c.runningReads(call.Key.Name)
	found, err := c.met(c.db.Reader(ctx), call, since)
	onItsWay := func(c effect.Claim) bool {
		return c.State == effect.TookEffect && (c.Caller == effect.Waiting || c.Caller == effect.Script || c.Yielded && !c.Collected.IsZero())
	}
	if err == nil && slices.ContainsFunc(found, onItsWay) {
		c.db.Flush()
		found, err = c.met(c.db.Reader(ctx), call, since)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range found {
		if c.unsaved[found[i].ID] {
			found[i].State = effect.Unsaved
		}
	}
	return append(found, reads...), err
}

// SetUnsaved says whether a call has ended without its end being written.
func (c *Claims) SetUnsaved(id tool.ExecutionID, unsaved bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unsaved[id] = true
	if !unsaved {
		delete(c.unsaved, id)
	}
}

// Claim returns the claims of a call, or sqldb.ErrNotFound.
func (c *Claims) Claim(ctx context.Context, id tool.ExecutionID) (effect.Claim, error) {
	found, err := read(c.db.Reader(ctx), columns+`execution = ?`, id)
	if err == nil && len(found) == 0 {
		err = sqldb.ErrNotFound
	}
	if err != nil {
		return effect.Claim{}, err
	}
	return found[0], nil
}

// KnowsKey reports whether any call has started under a key. In doubt one has.
func (c *Claims) KnowsKey(ctx context.Context, session, key string) bool {
	known, err := c.db.Reader(ctx).Exists(`SELECT 1 FROM claims WHERE key = ? AND key <> ''`, c.names.Key(session, key))
	return known || err != nil
}

// HasYielded reports whether a call of the session has been answered RUNNING.
func (c *Claims) HasYielded(ctx context.Context, session string) bool {
	found, _ := c.db.Reader(ctx).Exists(`SELECT 1 FROM claims WHERE session = ? AND yielded = 1`, c.names.Session(session))
	return found
}

// ErrOvertaken refuses a call whose verdict another call has changed since the chain looked.
var ErrOvertaken = errors.New("another call has made a claim that this one meets")
