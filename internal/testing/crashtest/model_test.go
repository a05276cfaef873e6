package crashtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"

	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// op is a keyed call or batch, which the traffic sends again and again.
type op struct {
	key   string
	calls []*pb.BatchCall
	batch bool
	// settled says that each of its calls has had a result that stands.
	settled bool
}

// history is all that callers were told.
type history struct {
	mu  sync.Mutex
	ops []*op
	// acknowledged holds, by call id, the first result that said the call was dispatched.
	acknowledged map[string]*pb.ToolResult
	accepted     map[string]bool
	violations   []string
}

func newHistory() *history {
	return &history{acknowledged: map[string]*pb.ToolResult{}, accepted: map[string]bool{}}
}

func (h *history) violate(format string, args ...any) {
	h.violations = append(h.violations, fmt.Sprintf(format, args...))
}

func (h *history) newOp(r *rand.Rand) *op {
	o := &op{key: fmt.Sprintf("k%d", len(h.ops)), batch: r.IntN(3) == 0}
	for i := 0; i == 0 || o.batch && i < 3; i++ {
		name := []string{"write", "write", "write", "read", "forbidden"}[r.IntN(5)]
		id := o.key
		if o.batch {
			id = fmt.Sprintf("%s#%d", o.key, i) // The key that the tool is told.
		}
		o.calls = append(o.calls, &pb.BatchCall{Tool: "mcp__test__" + name, CallId: id, Arguments: fmt.Sprintf(`{"key":%q}`, id)})
	}
	h.ops = append(h.ops, o)
	return o
}

// plan picks a round's traffic: what is unsettled, some replays, and new work, part of it twice.
func (h *history) plan(r *rand.Rand) (work []*op) {
	for _, o := range h.ops {
		if !o.settled {
			work = append(work, o)
		}
	}
	for i := 0; i < 4 && len(h.ops) > 0; i++ {
		work = append(work, h.ops[r.IntN(len(h.ops))])
	}
	for fresh := max(24-len(work), 4); fresh > 0; fresh-- {
		if work = append(work, h.newOp(r)); r.IntN(3) == 0 {
			work = append(work, work[len(work)-1])
		}
	}
	return work
}

func (h *history) send(ctx context.Context, client pb.SidecarServiceClient, o *op, r uint64) error {
	ctx, cancel := context.WithTimeout(ctx, sidecartest.Patience)
	defer cancel()
	settled := true
	if !o.batch {
		c := o.calls[0]
		response, err := client.ExecuteTool(ctx, &pb.ExecuteToolRequest{Tool: c.GetTool(), Arguments: c.GetArguments(), CallId: c.GetCallId(), IdempotencyKey: o.key})
		if err != nil {
			return err
		}
		h.settle(o, h.observe(response.GetResult()))
		return nil
	}
	stream, err := client.ExecuteBatch(ctx, &pb.ExecuteBatchRequest{Calls: o.calls, IdempotencyKey: o.key, Concurrency: pb.BatchConcurrency(r % 4)})
	for err == nil {
		var event *pb.ExecuteBatchResponse
		if event, err = stream.Recv(); event.GetResult() != nil {
			settled = h.observe(event.GetResult()) && settled
		}
		h.mu.Lock()
		for _, c := range event.GetAccepted().GetCalls() {
			h.accepted[c.GetCallId()] = true
		}
		h.mu.Unlock()
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	h.settle(o, settled)
	return nil
}

func (h *history) settle(o *op, settled bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	o.settled = o.settled || settled
}

// crashed forgets the results of reads outside a batch. On SQLite those are answered before they are written.
func (h *history) crashed() {
	for _, o := range h.ops {
		if !o.batch && o.calls[0].GetTool() == "mcp__test__read" {
			delete(h.acknowledged, o.key)
		}
	}
}

// passing reports whether a result only says that the sidecar could not answer yet.
func passing(r *pb.ToolResult) bool {
	return r.GetStatus() == tool.Skipped || r.GetError().GetCode() == "result_pending" || r.GetStatus() == tool.Refused && r.GetError().GetRetryable()
}

// observe reports whether the result stands.
func (h *history) observe(r *pb.ToolResult) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	// A result with a warning says itself that the journal does not have it.
	if passing(r) || len(r.GetWarnings()) > 0 {
		return false
	}
	r = proto.CloneOf(r)
	r.Replayed = false
	switch first := h.acknowledged[r.GetCallId()]; {
	case first == nil && r.GetStatus() != tool.Refused:
		h.acknowledged[r.GetCallId()] = r
	case first != nil && !proto.Equal(first, r):
		h.violate("%s: an acknowledged result changed from {%v} to {%v}", r.GetCallId(), first, r)
	}
	return true
}

// audit checks the ledger against the journal, once every call has ended.
func (h *history) audit(effects []sidecartest.Effect, journal []*pb.Call) (unknown int) {
	recorded, dispatched := map[string]int{}, map[string][]*pb.ToolResult{}
	for _, call := range journal {
		r := call.GetResult()
		switch recorded[r.GetCallId()]++; {
		case r.GetStatus() == tool.Open:
			h.violate("%s: a call has no result", r.GetCallId())
		case r.GetStatus() != tool.Refused && !passing(r):
			dispatched[r.GetCallId()] = append(dispatched[r.GetCallId()], r)
		}
	}
	count := map[string]int{}
	for _, e := range effects {
		switch count[e.Key]++; {
		case e.Tool == "forbidden":
			h.violate("%s: a refused call has an effect", e.Key)
		case e.Tool == "read":
		case count[e.Key] > 1:
			h.violate("%s: a key has two effects", e.Key)
		case len(dispatched[e.Key]) == 0:
			h.violate("%s: an effect lacks a record", e.Key)
		}
	}
	for id, results := range dispatched {
		switch r := results[0]; {
		case len(results) > 1 && r.GetTool() != "mcp__test__read":
			h.violate("%s: a call has %d results", id, len(results))
		case r.GetStatus() == tool.OK && count[id] == 0:
			h.violate("%s: a call is OK and has no effect", id)
		case r.GetStatus() == tool.OutcomeUnknown:
			unknown++
		}
	}
	for id := range h.accepted {
		if recorded[id] == 0 {
			h.violate("%s: an accepted call is not in the journal", id)
		}
	}
	return unknown
}
