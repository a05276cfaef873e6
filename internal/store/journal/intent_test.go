package journal

import (
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/claims"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

func TestAKeyStaysWithEveryResultThatATwinMayBeGiven(t *testing.T) {
	ctx, log := t.Context(), slog.New(slog.DiscardHandler)
	db, err := sqldb.Open(ctx, sqldb.Options{Path: filepath.Join(t.TempDir(), "db"), Log: log})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close(ctx)
	ledger := claims.New(db, time.Now)
	j := New(db, ledger, time.Now, log, nil)
	for id, c := range map[tool.ExecutionID]struct {
		state  state
		status tool.Status
		holds  bool
	}{
		"ran":              {begun, tool.OK, true},
		"ran in doubt":     {doubtful, tool.OK, true},
		"refused":          {begun, tool.Refused, false},
		"refused in doubt": {doubtful, tool.Refused, false},
	} {
		record := func(status tool.Status) Record {
			return secret.Message(nil, &pb.Call{Result: &pb.ToolResult{ExecutionId: string(id), Status: status}})
		}
		call := effect.Call{ID: id, Names: effect.Names{Key: effect.Key{Name: string(id)}}}
		in := j.Arrive(id)
		err := in.Begin(ctx, Spend{Claims: &claims.Wish{Call: call, Stands: func([]effect.Claim) bool { return true }}}, func() Record { return record(tool.Open) })
		in.state = c.state
		if err == nil {
			err = in.End(ctx, Outcome{Record: record(c.status), State: effect.DidNotAct})
		}
		if err != nil {
			t.Fatal(err)
		}
		if holders, err := ledger.Met(ctx, call, 0); err != nil || (len(holders) > 0) != c.holds {
			t.Errorf("after a call that %s, its key is held by %v (%v)", id, holders, err)
		}
	}
}
