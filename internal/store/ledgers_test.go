package store_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/big"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store"
	"github.com/toolsidecar/toolsidecar/internal/store/approvals"
	"github.com/toolsidecar/toolsidecar/internal/store/claims"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/store/quotas"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// A bench is a store with a clock that moves only when it is told to.
type bench struct {
	*store.Store
	t   *testing.T
	now atomic.Int64
}

func open(t *testing.T, url, path string) *bench {
	b := &bench{t: t}
	b.now.Store(time.Now().UnixMicro())
	o := store.Options{Settings: store.Defaults(), Path: path, Secrets: secret.New(), Log: slog.New(slog.DiscardHandler), Announce: true}
	o.Now = func() time.Time { return time.UnixMicro(b.now.Load()) }
	st.Must(t, o.URL.UnmarshalText([]byte(url)))
	var err error
	b.Store, err = store.Open(t.Context(), o)
	st.Must(t, err)
	return b
}

func (b *bench) advance(d time.Duration) { b.now.Add(d.Microseconds()) }

func record(id tool.ExecutionID, status tool.Status) journal.Record {
	return secret.Message(nil, &pb.Call{SessionId: "s\x00", CreateTime: wire.Time(time.Now()), Result: &pb.ToolResult{ExecutionId: string(id), Status: status}})
}

func write(id tool.ExecutionID, identity string) effect.Call {
	return effect.Call{ID: id, Holds: true, Names: effect.Names{Session: "s", Identity: identity, Tool: "t"}}
}

// begin starts a write unless it meets any claim.
func (b *bench) begin(call effect.Call, spend journal.Spend) (*journal.Intent, error) {
	spend.MayWrite, call.Writes = true, true
	spend.Claims = &claims.Wish{Call: call, Stands: func(met []effect.Claim) bool { return len(met) == 0 }}
	in := b.Journal.Arrive(call.ID)
	return in, in.Begin(b.t.Context(), spend, func() journal.Record { return record(call.ID, tool.Open) })
}

func (b *bench) run(call effect.Call, spend journal.Spend, status tool.Status, state effect.State) {
	b.t.Helper()
	in, err := b.begin(call, spend)
	st.Must(b.t, err)
	st.Must(b.t, in.End(b.t.Context(), journal.Outcome{Record: record(call.ID, status), State: state}))
}

// met gives the state and the caller of each claim that a call meets.
func (b *bench) met(call effect.Call) (all string) {
	b.t.Helper()
	found, err := b.Claims.Met(b.t.Context(), call, time.Hour)
	st.Must(b.t, err)
	for _, c := range found {
		all = fmt.Sprint(c.State, c.Caller)
	}
	return all
}

func (b *bench) settle(id tool.ExecutionID, outcome tool.Outcome) error {
	_, err := b.Journal.Settle(b.t.Context(), id, secret.Message(nil, &pb.Resolution{Outcome: outcome}))
	return err
}

var ledgerContract = map[string]func(*testing.T, *bench){
	"of racing calls with one claim, one begins": func(t *testing.T, b *bench) {
		for kind, names := range map[string]effect.Names{"key": {Key: effect.Key{Name: "k"}}, "identity": {Identity: "i"}, "effect": {Effect: "e"}} {
			var (
				callers sync.WaitGroup
				begun   atomic.Int32
			)
			for i := range 12 {
				callers.Go(func() {
					if _, err := b.begin(effect.Call{ID: tool.ExecutionID(fmt.Sprint(kind, i)), Names: names}, journal.Spend{}); err == nil {
						begun.Add(1)
					} else if !errors.Is(err, claims.ErrOvertaken) {
						t.Error(err)
					}
				})
			}
			callers.Wait()
			st.Equal(t, "calls that began with one "+kind, begun.Load(), 1)
		}
	},
	"a result is heard only once it is sent to a caller that is there": func(t *testing.T, b *bench) {
		for id, leaves := range map[tool.ExecutionID]bool{"stays": false, "leaves": true} {
			caller, leave := context.WithCancel(t.Context())
			receipt := b.Claims.Receipt(caller)
			b.run(effect.Call{ID: id, Names: effect.Names{Identity: string(id)}}, journal.Spend{}, tool.OK, effect.TookEffect)
			receipt.Add("s", id, true)
			st.Equal(t, "on its way", b.met(write("", string(id))), fmt.Sprint(effect.TookEffect, effect.Waiting))
			want := ""
			if leaves {
				leave()
				want = fmt.Sprint(effect.TookEffect, effect.Unheard)
			}
			receipt.Close()
			st.Equal(t, "after a caller that "+string(id), b.met(write("", string(id))), want)
			leave()
		}
	},
	"an unknown outcome is kept until it is settled, and announced": func(t *testing.T, b *bench) {
		b.run(write("a", "i"), journal.Spend{}, tool.OutcomeUnknown, effect.Unknown)
		event, err := b.Outbox.Take(t.Context(), time.Minute)
		st.Must(t, err)
		st.Equal(t, "the event", strings.Contains(string(event.Body), "call.outcome_unknown"), true)
		leased, _ := b.Outbox.Take(t.Context(), time.Minute)
		st.Equal(t, "an event that is leased", leased, nil)
		b.advance(1000 * time.Hour)
		st.Must(t, b.Prune(t.Context()))
		st.Equal(t, "what other arguments meet", b.met(write("", "other")), fmt.Sprint(effect.Unknown, effect.Unheard))
		st.Must(t, b.settle("a", tool.Applied))
		st.Equal(t, "the other outcome", errors.Is(b.settle("a", tool.NotApplied), journal.ErrNotUnknown), true)
		st.Equal(t, "once settled", b.met(write("", "i")), fmt.Sprint(effect.TookEffect, effect.Unheard))
		b.advance(1000 * time.Hour)
		st.Must(t, b.Prune(t.Context()))
		_, err = b.Journal.Call(t.Context(), "a")
		st.Equal(t, "pruned", b.met(write("", "i")) == "" && errors.Is(err, sqldb.ErrNotFound), true)
	},
	"a call that is refused, or lacks one charge, spends nothing": func(t *testing.T, b *bench) {
		pool := limit.Pool{ID: "p", Window: time.Hour}
		spend := func(id tool.ExecutionID) journal.Spend {
			use := limit.Use{Pool: pool, Amount: big.NewRat(1, 10), Fits: func(used *big.Rat) bool { return used.Sign() == 0 }}
			return journal.Spend{Budgets: []tool.Budget{{Name: "b", Calls: 2}}, Charges: []func(*sqldb.Tx) error{b.Quotas.Take([]limit.Use{use}, id)}}
		}
		spent := func() string {
			used, err := b.Quotas.Used(t.Context(), pool)
			calls, budgetErr := b.Journal.Spent(t.Context(), "s\x00", "b")
			st.Must(t, errors.Join(err, budgetErr))
			return fmt.Sprint(used.FloatString(1), " ", calls)
		}
		b.run(write("refused", "i"), spend("refused"), tool.Refused, effect.DidNotAct)
		st.Equal(t, "after a refusal", spent()+b.met(write("", "i")), "0.0 0")
		b.run(write("a", "i"), spend("a"), tool.Failed, effect.MayHaveActed)
		_, err := b.begin(effect.Call{ID: "b"}, spend("b"))
		st.Equal(t, "over the quota", fmt.Sprint(errors.Is(err, quotas.ErrOver), " ", spent()), "true 0.1 1")
		st.Must(t, b.settle("a", tool.NotApplied))
		st.Equal(t, "once it is not applied", spent(), "0.0 1")
		b.run(effect.Call{ID: "c"}, spend("c"), tool.OK, effect.TookEffect)
		b.advance(time.Hour)
		_, err = b.begin(effect.Call{ID: "d"}, spend("d"))
		st.Equal(t, "over the budget", fmt.Sprint(errors.Is(err, journal.ErrBudgetSpent), " ", spent()), "true 0.0 2")
	},
	"a grant for one run is spent once": func(t *testing.T, b *bench) {
		q := &approval.Question{Session: "s", Tool: "t", Call: approval.Digests{Now: "c"}, Digest: approval.Digests{Now: "d"}}
		asked := wire.Escalation(&tool.Escalation{ID: "e", Tool: "t", Session: tool.Session{ID: "s"}, State: tool.Pending, Expires: b.Now().Add(time.Hour)})
		_, err := b.Approvals.Escalate(t.Context(), approval.Defaults(), approvals.Ask{
			Question: q, Escalation: secret.Message(secret.New().Masker(), asked), Guard: func(*sqldb.Tx) error { return nil },
		})
		st.Must(t, err)
		st.Equal(t, "the session has one open", b.Approvals.HasOpen("s"), true)
		_, g, err := b.Approvals.Decide(t.Context(), "e", time.Hour, func(e *tool.Escalation, given *tool.Grant) (*tool.Grant, error) {
			return approval.Decision{Approve: true}.Apply(e, given, b.Now(), time.Hour)
		})
		st.Must(t, err)
		standing, err := b.Approvals.Standing(t.Context(), q)
		st.Must(t, err)
		st.Equal(t, "the grant, and open", fmt.Sprint(standing.Grant.ID, b.Approvals.HasOpen("s")), fmt.Sprint(g.ID, false))
		for id, want := range []error{nil, approvals.ErrGrantGone} {
			by := tool.ExecutionID(fmt.Sprint(id))
			_, err := b.begin(effect.Call{ID: by}, journal.Spend{Charges: []func(*sqldb.Tx) error{b.Approvals.Use(g.ID, by)}})
			st.Equal(t, "the use", errors.Is(err, want), true)
		}
	},
	"what a user wrote vouches only in that user's session": func(t *testing.T, b *bench) {
		ann := &tool.Session{ID: "s", Principal: "ann"}
		st.Must(t, errors.Join(b.Exposures.Expose(t.Context(), "s"), b.Exposures.AddUserText(t.Context(), ann, secret.Text(secret.New().Masker(), "hi"))))
		st.Equal(t, "exposed", fmt.Sprint(b.Exposures.Exposed(t.Context(), "s"), b.Exposures.Exposed(t.Context(), "t")), "true false")
		for session, want := range map[*tool.Session]string{ann: "hi", {ID: "s", Principal: "ben"}: "", {ID: "t", Principal: "ann"}: ""} {
			var got string
			st.Must(t, b.Exposures.Vouchers(t.Context(), session, func(text string, _ bool) { got += text }))
			st.Equal(t, "the vouchers", got, want)
		}
	},
}

func TestLedgersKeepOneContractOnBothBackEnds(t *testing.T) {
	t.Parallel()
	for backend, url := range map[string]func(testing.TB) string{"sqlite": func(testing.TB) string { return "" }, "postgres": st.Database} {
		t.Run(backend, func(t *testing.T) {
			for name, test := range ledgerContract {
				t.Run(name, func(t *testing.T) {
					b := open(t, url(t), filepath.Join(t.TempDir(), "db"))
					test(t, b)
					st.Must(t, b.Close())
				})
			}
		})
	}
}

func TestPostgreSQLThatLostConfirmedWritesIsDamagedForTheWholeFleet(t *testing.T) {
	t.Parallel()
	url := st.Database(t)
	s, peer := st.Start(t, st.OnPostgres(url)), st.Start(t, st.OnPostgres(url))
	for round, notice := range []func(){func() {}, s.Restart} {
		key := st.Key(fmt.Sprint(round))
		st.Must(t, st.SQL(url, `DROP TABLE IF EXISTS backup; CREATE TABLE backup AS SELECT * FROM sync_counts`))
		st.Want(t, s.Execute("counter", "{}", key), tool.OK)
		if round == 1 {
			s.Stop()
		}
		st.Must(t, st.SQL(url, `DELETE FROM claims; DELETE FROM sync_counts; INSERT INTO sync_counts SELECT * FROM backup`))
		notice()
		st.Equal(t, "code", s.Execute("counter", "{}", key).GetError().GetCode(), "journal_damaged")
		st.Eventually(t, "the peer knows", peer.Store.Damaged)
		_, err := peer.Operator.AcceptJournalLoss(t.Context(), &pb.AcceptJournalLossRequest{})
		st.Must(t, err)
		st.Eventually(t, "the loss is accepted everywhere", func() bool { return !s.Store.Damaged() })
		st.Want(t, s.Execute("counter", "{}"), tool.OK)
	}
	st.Equal(t, "runs", s.Runs("counter"), 4)
}
