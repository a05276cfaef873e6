package journal

import (
	"context"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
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
	j := New(db, time.Now, log, nil)
	for id, c := range map[tool.ExecutionID]struct {
		state  state
		end    func(Intent, context.Context, Outcome) error
		status tool.Status
		holds  bool
	}{
		"ran":              {begun, Intent.Commit, tool.OK, true},
		"ran in doubt":     {doubtful, Intent.Commit, tool.OK, true},
		"refused":          {begun, Intent.Abort, tool.Refused, false},
		"refused in doubt": {doubtful, Intent.Abort, tool.Refused, false},
	} {
		record := func(status tool.Status) Record {
			return secret.Message(nil, &pb.Call{Result: &pb.ToolResult{ExecutionId: string(id), Status: status}})
		}
		claim := Claim{Key: tool.Key{Name: string(id)}, Digest: "d", RootDigest: "d"}
		in, err := j.Begin(ctx, j.Arrive(id), Spend{Claim: claim}, func() Record { return record(tool.Open) })
		if in.state = c.state; err == nil {
			err = c.end(in, ctx, Outcome{Record: record(c.status)})
		}
		if err != nil {
			t.Fatal(err)
		}
		if holder, err := j.Holder(ctx, "", claim); err != nil || (holder == id) != c.holds {
			t.Errorf("after a call that %s, its key is held by %q (%v)", id, holder, err)
		}
	}
}
