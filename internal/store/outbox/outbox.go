// Package outbox is the ledger of the events that the operator's webhook has not taken yet. An event
// is written in the transaction that makes it true, so a crash can neither lose nor invent one.
package outbox

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// maxText bounds each text of a call in an event.
const maxText = 64 << 10

// Expiries drop what is older than the retention time.
var Expiries = []string{
	`DELETE FROM outbox WHERE seq IN (SELECT seq FROM (SELECT seq, created FROM outbox ORDER BY seq LIMIT 50) o WHERE created < ?)`,
}

// Outbox is safe for concurrent use.
type Outbox struct {
	db  *sqldb.DB
	now func() time.Time
	on  atomic.Bool
}

// New makes the ledger, switched off.
func New(db *sqldb.DB, now func() time.Time) *Outbox { return &Outbox{db: db, now: now} }

// Switch says whether events are kept from now on.
func (o *Outbox) Switch(on bool) { o.on.Store(on) }

// AddEscalation keeps the event of a redacted escalation that has just been opened or settled.
func (o *Outbox) AddEscalation(tx *sqldb.Tx, e *pb.Escalation) error {
	if e.GetState() == tool.Pending {
		return o.add(tx, "escalation.opened", "escalation", e)
	}
	return o.add(tx, "escalation.settled", "escalation", e)
}

// AddCall keeps the event of a redacted call whose outcome has just become unknown, or whose resolution was wrong.
func (o *Outbox) AddCall(tx *sqldb.Tx, call *pb.Call) error {
	call = proto.CloneOf(call)
	r := call.GetResult()
	for _, s := range []*string{&call.Arguments, &call.RawArguments, &r.Text} {
		call.Abridged = call.GetAbridged() || len(*s) > maxText
		*s = text.Clip(*s, maxText)
	}
	r.OutputJson, r.Content = "", nil
	if call.GetResolution() != nil {
		return o.add(tx, "call.corrected", "call", call)
	}
	return o.add(tx, "call.outcome_unknown", "call", call)
}

func (o *Outbox) add(tx *sqldb.Tx, kind, field string, subject proto.Message) error {
	if !o.on.Load() {
		return nil
	}
	encoded, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(subject)
	if err != nil {
		return err
	}
	now := o.now()
	body, err := json.Marshal(map[string]any{"id": "evt-" + strings.ToLower(rand.Text()), "type": kind, "time": now.UTC(), field: json.RawMessage(encoded)})
	if err != nil {
		return err
	}
	tx.Do(`INSERT INTO outbox (body, created, due, attempts) VALUES (?, ?, 0, 0)`, body, now.UnixMicro())
	return nil
}

// An Event waits to be sent.
type Event struct {
	Position int64
	Body     []byte
	// Attempt counts from 1.
	Attempt int
}

// Take returns an event that is due, or nil. No sidecar is given it again until the lease has passed.
func (o *Outbox) Take(ctx context.Context, lease time.Duration) (*Event, error) {
	const next = `SELECT seq FROM outbox WHERE due <= ? ORDER BY due, seq LIMIT 1`
	now := o.now()
	if found, err := o.db.Reader(ctx).Exists(next, now.UnixMicro()); !found {
		return nil, err
	}
	var e Event
	err := o.db.Write(ctx, sqldb.Committed, func(tx *sqldb.Tx) error {
		// The second look at due is for a peer that has taken the row meanwhile.
		return tx.One(`UPDATE outbox SET due = ?, attempts = attempts + 1 WHERE seq = (`+next+`) AND due <= ? RETURNING seq, body, attempts`,
			[]any{now.Add(lease).UnixMicro(), now.UnixMicro(), now.UnixMicro()}, &e.Position, &e.Body, &e.Attempt)
	})
	if errors.Is(err, sqldb.ErrNotFound) {
		return nil, nil
	}
	return &e, err
}

// Done drops an event.
func (o *Outbox) Done(ctx context.Context, e *Event) error {
	return o.db.Write(ctx, sqldb.Committed, func(tx *sqldb.Tx) error {
		tx.Do(`DELETE FROM outbox WHERE seq = ?`, e.Position)
		return nil
	})
}

// Postpone makes an event due again after a wait.
func (o *Outbox) Postpone(ctx context.Context, e *Event, wait time.Duration) error {
	return o.db.Write(ctx, sqldb.Committed, func(tx *sqldb.Tx) error {
		tx.Do(`UPDATE outbox SET due = ? WHERE seq = ?`, o.now().Add(wait).UnixMicro(), e.Position)
		return nil
	})
}

// Erase drops the events that tell of the subject.
func Erase(tx *sqldb.Tx, s tool.Subject) error {
	var (
		position int64
		body     []byte
		theirs   []int64
	)
	err := tx.Each(`SELECT seq, body FROM outbox`, nil, []any{&position, &body}, func() error {
		var event struct {
			Escalation struct {
				Session struct{ ID, Principal string }
			}
			Call struct {
				Session   string `json:"session_id"`
				Principal string
			}
		}
		err := json.Unmarshal(body, &event)
		if asked := event.Escalation.Session; s.Has(asked.ID+event.Call.Session, asked.Principal+event.Call.Principal) {
			theirs = append(theirs, position)
		}
		return err
	})
	for _, position := range theirs {
		tx.Do(`DELETE FROM outbox WHERE seq = ?`, position)
	}
	return err
}
