package operator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/google/uuid"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/decide/effect"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/store/sqldb"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// The ways in which an erasure is refused.
var (
	ErrNobody    = errors.New("name a principal or a session to erase")
	ErrUnsettled = errors.New("nothing was erased")
)

// The session and the tool under which erasures are recorded.
const (
	erasuresSession = "erasures"
	erasureTool     = "erase"
	// maxNamed is how many of the calls that stand in the way are named.
	maxNamed = 20
)

// Erase removes all that is kept of a subject, and returns the number of its calls. A dry run only counts, but
// refuses as a real one would.
func (s *Service) Erase(ctx context.Context, by approval.Actor, subject tool.Subject, dryRun bool) (int, error) {
	if subject == (tool.Subject{}) {
		return 0, ErrNobody
	}
	var (
		calls []tool.ExecutionID
		open  = map[tool.ExecutionID]string{}
		// sessions says of each whether the subject may have left something in its temp folder.
		sessions = map[string]bool{}
	)
	if subject.Session != "" {
		sessions[subject.Session] = subject.Principal == ""
	}
	for _, call := range s.Store.InFlight.List(subject) {
		open[tool.IDOf(call)] = "running"
	}
	err := s.Store.Journal.Calls(ctx, journal.Filter{Subject: subject}, math.MaxInt, func(_ int64, call *pb.Call) bool {
		id := tool.IDOf(call)
		calls = append(calls, id)
		sessions[call.GetSessionId()] = sessions[call.GetSessionId()] || len(call.GetPaths()) > 0 || call.GetResult().GetTool() == approval.CommandTool
		if call.GetResult().GetStatus() == tool.Open {
			open[id] = "running"
		} else if tool.InDoubt(call) && s.needsSettling(ctx, id) {
			open[id] = "unresolved"
		}
		return true
	})
	switch {
	case err != nil:
		return 0, err
	case len(open) > 0:
		return 0, unsettled(open)
	case dryRun:
		return len(calls), nil
	}
	ctx = context.WithoutCancel(ctx)
	for session, used := range sessions {
		if used {
			s.Catalog.SessionEnded(session)
		}
	}
	for _, erase := range s.Erasers {
		if err := erase(subject, calls); err != nil {
			return 0, err
		}
	}
	s.Log.InfoContext(ctx, "erasure", "by", by.String(), "calls", len(calls))
	return len(calls), s.Store.Erase(ctx, subject, slices.Collect(maps.Keys(sessions)), calls, s.erasureRecord(by, subject, len(calls)))
}

// needsSettling reports whether a call in doubt would hold others for good once its record is gone.
func (s *Service) needsSettling(ctx context.Context, id tool.ExecutionID) bool {
	claim, err := s.Store.Claims.Claim(ctx, id)
	return !errors.Is(err, sqldb.ErrNotFound) && (claim.State == effect.Unknown || claim.Listed || claim.State == effect.MayHaveActed && claim.Effect != "")
}

func unsettled(open map[tool.ExecutionID]string) error {
	var named []string
	for _, id := range slices.Sorted(maps.Keys(open))[:min(len(open), maxNamed)] {
		named = append(named, fmt.Sprintf("%s (%s)", id, open[id]))
	}
	return fmt.Errorf("%w, since %d calls must first end, or be settled with `sidecar resolve`: %s", ErrUnsettled, len(open), strings.Join(named, ", "))
}

// erasureRecord names the subject by a digest, which is the same if it is erased again.
func (s *Service) erasureRecord(by approval.Actor, subject tool.Subject, calls int) journal.Record {
	digest := s.Store.Digest("erased", subject.Session, subject.Principal)
	arguments, _ := json.Marshal(map[string]any{"by": by.String(), "calls": calls, "subject": digest}) // Texts and a number cannot fail.
	return secret.Message(s.Secrets.Masker(), &pb.Call{
		SessionId: erasuresSession, Arguments: string(arguments), CreateTime: wire.Time(s.Now()),
		Result: &pb.ToolResult{
			ExecutionId: uuid.Must(uuid.NewV7()).String(), Tool: erasureTool, RequestedTool: erasureTool, Status: tool.OK, Attempts: 1,
			Text: fmt.Sprintf("%s erased %d calls.", by, calls),
		},
	})
}
