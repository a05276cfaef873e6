package console

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
	"github.com/toolsidecar/toolsidecar/internal/tools/build"
)

const (
	maxSessions = 200
	callsInPage = 200
	// maxPhaseBytes is how much of the end of a phase's log is shown.
	maxPhaseBytes = 16 << 10
)

func (c *Console) sessions(r *request) (any, error) {
	all, err := c.o.Store.Journal.RecentSessions(r.Context(), maxSessions)
	return object{"window": journal.RecentCalls, "limit": maxSessions, "sessions": wire.Each(all, func(t journal.Tally) object {
		return object{"session": sessionRef(t.Name), "calls": t.Calls, "failed": t.Failed, "refused": t.Refused, "last": t.Last}
	})}, err
}

// kinds pick rows of a timeline.
var kinds = map[string]func(row object, status string) bool{
	"": func(object, string) bool { return true },
	"failed": func(_ object, s string) bool {
		return s == "failed" || s == "outcome unknown" || strings.HasPrefix(s, "exit ")
	},
	"refused":    func(_ object, s string) bool { return s == "refused" || s == "denied later" },
	"running":    func(_ object, s string) bool { return s == "waiting" || s == "running" || s == "still running" },
	"wrote":      func(row object, _ string) bool { return row["wrote"] == true },
	"unconfined": func(row object, _ string) bool { return row["unconfined"] == true },
}

// calls gives a page of a session's calls, oldest first: those after a position, or else the last before one, or else
// the last of all. With them come the calls that wait or run and have no row.
func (c *Console) calls(r *request) (any, error) {
	f, err := filterOf(r)
	kind := kinds[r.URL.Query().Get("kind")]
	if err != nil || kind == nil {
		return nil, cmp.Or(err, fmt.Errorf("%w: no such kind of call", errBadRequest))
	}
	f.Session = cmp.Or(f.Session, tool.DefaultSession)
	watermark, _, err := c.o.Store.Journal.Watermark(r.Context())
	if err != nil {
		return nil, err
	}
	var rows, waiting, running []object
	fits := func(row object) bool { return kind(row, fmt.Sprint(row["status"])) }
	err = c.o.Store.Journal.Calls(r.Context(), f, math.MaxInt, func(position int64, call *pb.Call) bool {
		if row := c.summary(r, call); fits(row) {
			row["position"], rows = position, append(rows, row)
		}
		return len(rows) <= callsInPage
	})
	more := len(rows) > callsInPage
	if rows = rows[:min(len(rows), callsInPage)]; f.NewestFirst {
		slices.Reverse(rows)
	}
	query := strings.ToLower(f.Query)
	for _, call := range c.o.Store.InFlight.List(f.Subject) {
		if row := c.summary(r, call); fits(row) && journal.Mentions(call, query) && len(running) < callsInPage {
			running = append(running, row)
		}
	}
	waitingErr := c.o.Store.Approvals.Escalations(r.Context(), tool.Pending, f.Session, 0, callsInPage, func(_ int64, e *tool.Escalation) bool {
		row := object{"id": e.ID, "callId": string(e.CallID), "tool": text.VisibleLine(e.Tool), "gist": gist(e.Tool, e.Arguments), "start": e.Created, "status": "waiting"}
		if fits(row) && strings.Contains(strings.ToLower(e.Tool+"\n"+e.Arguments), query) {
			waiting = append(waiting, row)
		}
		return true
	})
	return object{"session": sessionRef(f.Session), "calls": rows, "more": more, "watermark": watermark, "waiting": waiting, "running": running}, errors.Join(err, waitingErr)
}

func (c *Console) undo(r *request) (any, error) {
	var body struct {
		DryRun bool `json:"dryRun"`
	}
	if err := decode(r.Request, &body); err != nil {
		return nil, err
	}
	done, err := c.o.History.Undo(r.Context(), &pb.UndoCallRequest{ExecutionId: r.PathValue("id"), DryRun: body.DryRun})
	return object{"restored": wire.Each(done.GetRestored(), text.VisibleLine), "conflicts": wire.Each(done.GetConflicts(), text.VisibleLine), "id": done.GetExecutionId()}, err
}

func (c *Console) call(r *request) (any, error) {
	id := tool.ExecutionID(r.PathValue("id"))
	call, err := c.o.Store.Journal.Call(r.Context(), id)
	if err != nil {
		return nil, err
	}
	result, start, v := call.GetResult(), call.GetCreateTime().AsTime(), c.summary(r, call)
	v["fields"], v["text"], v["code"] = fields(result.GetTool(), call.GetArguments()), result.GetText(), result.GetError().GetCode()
	v["position"], _ = c.o.Store.Journal.Position(r.Context(), id) // One that is only in memory is among the latest.
	v["gateReason"] = cmp.Or(result.GetEscalation().GetReason(), call.GetGateReason())
	v["gatedBy"], v["approval"] = call.GetGatedBy(), c.approvalWords(r, call)
	v["shadows"] = wire.Each(call.GetShadowDecisions(), func(s *pb.ShadowDecision) object {
		return object{"name": s.GetName(), "decision": s.GetDecision(), "reason": s.GetReason()}
	})
	if reason := call.GetResolution().GetReason(); reason != "" {
		v["resolution"] = settled(call) + ": " + reason
	}
	if len(result.GetRepairs()) > 0 {
		v["before"] = text.VisibleLine(result.GetRequestedTool()) + "\n" + cmp.Or(call.GetRawArguments(), call.GetArguments())
		v["after"] = text.VisibleLine(result.GetTool()) + "\n" + call.GetArguments()
	}
	v["repairs"] = wire.Each(result.GetRepairs(), func(r *pb.Repair) object {
		return object{"kind": r.GetKind(), "path": r.GetPath(), "detail": r.GetDetail()}
	})
	v["dispatches"] = wire.Each(call.GetDispatches(), func(d *pb.Dispatch) object {
		return object{"at": millis(d.GetStartTime().AsTime().Sub(start)), "ms": millis(d.GetDuration().AsDuration()), "error": d.GetError().GetMessage()}
	})
	events, running := c.o.Builder.Events(id)
	end := start.Add(result.GetDuration().AsDuration())
	if running {
		end = c.o.Now()
	}
	v["phases"] = phases(events, start, end)
	return v, nil
}

// A phase is a stretch of a build. Its times are milliseconds from the start of the call.
type phase struct {
	Name string  `json:"name"`
	At   float64 `json:"at"`
	Ms   float64 `json:"ms"`
	Log  string  `json:"log"`
}

func phases(events []*build.Event, start, end time.Time) []*phase {
	var (
		all  []*phase
		last *phase
	)
	for _, event := range events {
		log := event.GetLog()
		if log == nil {
			continue
		}
		if name, at := word(log.GetPhase(), "BUILD_PHASE_"), millis(log.GetTime().AsTime().Sub(start)); last == nil || last.Name != name {
			if last != nil {
				last.Ms = at - last.At
			}
			last = &phase{Name: name, At: at, Ms: max(millis(end.Sub(start))-at, 0)}
			all = append(all, last)
		}
		for _, line := range []string{log.GetMessage(), log.GetDetails()} {
			if line != "" {
				last.Log += line + "\n"
			}
		}
		if len(last.Log) > maxPhaseBytes {
			last.Log = "…" + text.Tail(last.Log, maxPhaseBytes)
		}
	}
	return all
}
