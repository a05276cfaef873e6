package claims

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/parse/arguments"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// This file has all that the ledger knows of what releases 0.1 and 0.2 stored.

// LookForOld finds out whether any claim still has the names of an earlier release.
func (c *Claims) LookForOld(ctx context.Context) error {
	found, err := c.db.Reader(ctx).Exists(`SELECT 1 FROM claims WHERE old = 1`)
	c.old.Store(found || err != nil)
	return err
}

// OldNames gives the names that an earlier release would have given a write, or nil if no such claim is left. Their
// digests cannot be made anew: an identity had another form, a tool had no target, and an effect was one principal's.
func (c *Claims) OldNames(call *tool.Call, identities func() []string, effectKey string) (names []effect.Names) {
	if !c.old.Load() {
		return nil
	}
	d, principal, name := c.names, call.Session.Principal, call.Spec.Name
	for _, identity := range slices.Compact(identities()) {
		names = append(names, effect.Names{Identity: d.Identity(principal, name, identity)})
	}
	names[0].Tool = d.Tool(name, "")
	if effectKey != "" {
		names[0].Effect = d("effect", principal, name, effectKey)
	}
	return names
}

// withOld adds the claims that a call meets under its old names, and gives them its new ones.
func (c *Claims) withOld(r sqldb.Reader, call effect.Call, since time.Time, found []effect.Claim) ([]effect.Claim, error) {
	for _, old := range call.Old {
		more, err := c.lookUp(r, call, old, since)
		if err != nil {
			return nil, err
		}
		found = append(found, more...)
	}
	for i := range found {
		rename := func(name *string, old, now string) {
			if *name == old && old != "" {
				*name = now
			}
		}
		for _, old := range call.Old {
			rename(&found[i].Identity, old.Identity, call.Identity)
			rename(&found[i].Tool, old.Tool, call.Tool)
			rename(&found[i].Effect, old.Effect, call.Effect)
		}
	}
	return found, nil
}

// An oldCall is a row of calls, with what the tables keys, unknowns and effects said of it.
type oldCall struct {
	effect.Claim
	seq                                int64
	session, key, owner                string
	mayWrite, unknown                  bool
	outcome                            tool.Outcome
	unknownSince, settled, effectUntil time.Time
	principal                          string
}

const oldCalls = `SELECT c.seq, c.id, c.session, c.owner, c.may_write, c.digest, c.created, c.record,
		COALESCE(k.key, u.key, ''), COALESCE(k.position, u.position, ''), COALESCE(k.digest, ''), COALESCE(root.digest, ''),
		CASE WHEN u.execution IS NULL THEN 0 ELSE 1 END, COALESCE(u.outcome, 0), u.since, u.settled, u.told, COALESCE(e.name, ''), e.expires,
		CASE WHEN u.execution IS NULL THEN 0 WHEN EXISTS (SELECT 1 FROM calls l WHERE l.session = c.session AND l.seq > c.seq AND l.tool = c.tool AND l.status IN (1, 2, 6)) THEN 1 ELSE 0 END
	FROM calls c LEFT JOIN keys k ON k.session = c.session AND k.key = c.key AND k.position = c.position AND k.execution = c.id
		LEFT JOIN keys root ON root.session = k.session AND root.key = k.key AND root.position = ''
		LEFT JOIN unknowns u ON u.execution = c.id LEFT JOIN effects e ON e.execution = c.id
	WHERE c.seq > ? ORDER BY c.seq LIMIT 1000`

// Convert makes claims of the keys, unknown outcomes and effects of schema 4, and fills the calls' column principal.
func Convert(tx *sqldb.Tx, d *sqldb.Digester) error {
	for after := int64(0); ; {
		page, err := readOld(tx.Reader, d.Digest, after)
		if err != nil {
			return err
		}
		if len(page) == 0 {
			return convertClosedKeys(tx, d.Digest)
		}
		for _, c := range page {
			after = c.seq
			if c.principal != "" {
				tx.Do(`UPDATE calls SET principal = ? WHERE seq = ?`, c.principal, c.seq)
			}
			if c.Key.Name == "" && c.Identity == "" {
				continue
			}
			insert(tx, c.Claim, c.owner)
			if c.Identity != "" {
				tx.Do(`UPDATE claims SET old = 1, listed = ?, collected = ?, followed = ? WHERE execution = ?`, c.State == effect.Unknown, c.Collected, c.Followed, c.ID)
			}
		}
	}
}

func readOld(r sqldb.Reader, d effect.Namer, after int64) (page []oldCall, err error) {
	var (
		row    oldCall
		record []byte
	)
	err = r.Each(oldCalls, []any{after}, []any{
		&row.seq, &row.ID, &row.session, &row.owner, &row.mayWrite, &row.Identity, &row.Began, &record,
		&row.key, &row.Key.Position, &row.Key.Request, &row.Key.Root,
		&row.unknown, &row.outcome, &row.unknownSince, &row.settled, &row.Collected, &row.Effect, &row.effectUntil, &row.Followed,
	}, func() error {
		call := &pb.Call{}
		err := proto.Unmarshal(record, call)
		page = append(page, row.converted(d, call))
		return err
	})
	return page, err
}

func (c oldCall) converted(d effect.Namer, call *pb.Call) oldCall {
	c.principal, c.EffectID = call.GetPrincipal(), call.GetEffectId()
	c.Session, c.Principal = d.Session(c.session), d.Principal(c.principal)
	if c.key != "" {
		c.Key.Name = d.Key(c.session, c.key)
	}
	c.State, c.Caller, c.Since = effect.DidNotAct, effect.Heard, c.Began
	switch status := call.GetResult().GetStatus(); {
	case status == tool.Open:
		c.State = effect.Running
	case c.unknown && c.outcome == tool.Applied:
		c.State, c.Since = effect.TookEffect, c.settled
	case c.unknown && c.outcome == tool.NotApplied:
		c.State, c.Since = effect.NotApplied, c.settled
	case c.unknown:
		c.State, c.Since = effect.Unknown, c.unknownSince
	case status == tool.OK:
		c.State = effect.TookEffect
	default:
		c.Effect = "" // A failure freed it.
	}
	if c.Effect != "" {
		c.Window = c.effectUntil.Sub(c.Began)
	}
	name := call.GetResult().GetTool()
	switch {
	case c.unknown || c.State == effect.Running && c.mayWrite:
		c.Caller, c.Tool = effect.Unheard, d.Tool(name, "")
		if c.Identity == "" { // Release 0.1 kept none.
			c.Identity = d.Identity(c.principal, name, arguments.StoredIdentity(call.GetArguments()))
		}
	case c.Effect == "":
		c.Identity = ""
	}
	return c
}

func convertClosedKeys(tx *sqldb.Tx, d effect.Namer) error {
	var (
		session, key string
		created      time.Time
		closed       = map[string]time.Time{}
	)
	err := tx.Each(`SELECT session, key, created FROM keys WHERE closed = 1`, nil, []any{&session, &key, &created}, func() error {
		closed[d.Key(session, key)] = created
		return nil
	})
	for name, at := range closed {
		closeKey(tx, name, at)
	}
	return err
}
