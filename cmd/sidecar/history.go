package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/serve/server"
	"github.com/toolsidecar/toolsidecar/internal/store/journal"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const statusPrefix = "CALL_STATUS_"

// history prints the journal.
type history struct {
	*client
	filter *pb.ListCallsRequest
	status tool.Status
	follow bool
	// open holds the calls that a follower prints once they have ended.
	open []string
}

func historyCommand() *cobra.Command {
	var (
		h      = history{filter: &pb.ListCallsRequest{Labels: map[string]string{}}}
		status string
		limit  int
	)
	cmd := withClient(&cobra.Command{
		Use:   "history [EXECUTION_ID]",
		Short: "Show the journal of calls, or one call in full",
		Example: `  sidecar history
  sidecar history --session support-12 --status refused --since 1h
  sidecar history --principal customer-17 --query A-1042 --since 2026-03-01 --until 2026-04-01
  sidecar history --unresolved
  sidecar history --follow
  sidecar history --json --limit 0 > calls.jsonl`,
		Args: cobra.MaximumNArgs(1),
	}, server.Agent, func(ctx context.Context, c *client, args []string) error {
		h.client = c
		if len(args) == 1 {
			return h.showOne(ctx, args[0])
		}
		if limit < 0 {
			return errors.New("--limit: want 0 or more")
		}
		h.status = tool.Status(pb.CallStatus_value[statusPrefix+strings.TrimPrefix(strings.ToUpper(status), statusPrefix)])
		if status != "" && h.status == tool.Open {
			return fmt.Errorf("--status: want ok, failed, refused, approval_required, skipped or outcome_unknown, not %q", status)
		}
		return h.run(ctx, limit)
	})
	flags := cmd.Flags()
	flags.StringVar(&h.filter.SessionId, "session", "", "only calls of the session with this `id`")
	flags.StringVar(&h.filter.Tool, "tool", "", "only calls of the tool with this `name`")
	flags.StringVar(&h.filter.Principal, "principal", "", "only calls made for the end user with this `name`")
	flags.StringVar(&h.filter.IdempotencyKey, "key", "", "only calls sent with this idempotency `key`")
	flags.StringVar(&status, "status", "", "only calls that ended so, such as refused or outcome_unknown")
	flags.BoolVar(&h.filter.Unresolved, "unresolved", false, "only calls whose outcome is unknown and has not been settled")
	flags.Func("since", "only calls from this `time` on: 1h (ago), 2026-03-01, or 2026-03-01T09:00:00Z", timeFlag(&h.filter.SinceTime))
	flags.Func("until", "only calls before this `time`", timeFlag(&h.filter.UntilTime))
	flags.StringVarP(&h.filter.Query, "query", "q", "", "only calls with this `text` in their arguments or result, in any case")
	flags.Func("label", "only calls whose session had this label, as `name=value`; may be repeated", func(label string) error {
		name, value, ok := strings.Cut(label, "=")
		if h.filter.Labels[name] = value; !ok {
			return errors.New("want name=value")
		}
		return nil
	})
	flags.IntVarP(&limit, "limit", "n", 50, "how many of the latest calls to show; 0 shows all")
	flags.BoolVarP(&h.follow, "follow", "f", false, "go on printing calls as they end")
	return cmd
}

// timeFlag reads how long ago something was, a local day, or a time in RFC 3339.
func timeFlag(to **timestamppb.Timestamp) func(string) error {
	return func(value string) error {
		if ago, err := time.ParseDuration(value); err == nil {
			*to = timestamppb.New(time.Now().Add(-ago))
			return nil
		}
		for _, layout := range []string{time.DateOnly, time.RFC3339} {
			if at, err := time.ParseInLocation(layout, value, time.Local); err == nil {
				*to = timestamppb.New(at)
				return nil
			}
		}
		return errors.New("want a duration such as 36h, a day such as 2026-03-01, or a time such as 2026-03-01T09:00:00Z")
	}
}

func (h *history) showOne(ctx context.Context, id string) error {
	response, err := h.GetCall(ctx, &pb.GetCallRequest{ExecutionId: id})
	if err != nil {
		return err
	}
	if h.json {
		return printJSON(response.GetCall())
	}
	printText(protojson.MarshalOptions{UseProtoNames: true, Multiline: true}.Format(response.GetCall()))
	if link := response.GetConsoleUrl(); link != "" {
		printText(link)
	}
	return nil
}

func (h *history) run(ctx context.Context, limit int) (err error) {
	if !h.json {
		fmt.Printf(historyRow, "TIME", "EXECUTION ID", "SESSION", "STATUS", "TOOK", "CALL")
	}
	request := proto.CloneOf(h.filter)
	if request.Status = h.status; h.follow {
		request.Status, request.Query = tool.Open, "" // A follower must see open calls too, and filters for itself.
	}
	if limit > 0 {
		if request.PageToken, err = h.printLatest(ctx, limit); err != nil || !h.follow {
			return err
		}
	}
	for {
		page, err := h.ListCalls(ctx, request)
		if err == nil {
			err = h.print(ctx, page.GetCalls())
		}
		if err != nil || page.GetNextPageToken() == "" && !h.follow {
			return err
		}
		if request.PageToken = page.GetNextPageToken(); h.follow {
			request.PageToken = page.GetFollowToken()
		}
		if page.GetNextPageToken() == "" {
			time.Sleep(250 * time.Millisecond)
			if err := h.printEnded(ctx); err != nil {
				return err
			}
		}
	}
}

// printLatest prints the last calls, oldest first, and returns the token of what comes after them.
func (h *history) printLatest(ctx context.Context, limit int) (follow string, err error) {
	request := proto.CloneOf(h.filter)
	request.NewestFirst, request.Status = true, h.status
	var calls []*pb.Call
	for more := true; more && len(calls) < limit; more = request.GetPageToken() != "" {
		request.PageSize = int32(min(limit-len(calls), 1000))
		page, err := h.ListCalls(ctx, request)
		if err != nil {
			return "", err
		}
		calls, request.PageToken, follow = append(calls, page.GetCalls()...), page.GetNextPageToken(), cmp.Or(follow, page.GetFollowToken())
	}
	slices.Reverse(calls)
	return follow, h.print(ctx, calls)
}

func (h *history) printEnded(ctx context.Context) error {
	ids := h.open
	h.open = nil
	for _, id := range ids {
		// An accepted call that turned out to be a replay has no record any more.
		if response, err := h.GetCall(ctx, &pb.GetCallRequest{ExecutionId: id}); err == nil {
			if err := h.print(ctx, []*pb.Call{response.GetCall()}); err != nil {
				return err
			}
		}
	}
	return nil
}

const historyRow = "%-15s  %-36s  %-12s  %-17s  %7s  %s\n"

// statusWord says how a call ended or, if that was unknown, how it was settled.
func statusWord(call *pb.Call) string {
	if resolution := call.GetResolution(); resolution != nil {
		return word(resolution.GetOutcome(), outcomePrefix)
	}
	return strings.Replace(word(call.GetResult().GetStatus(), statusPrefix), "unspecified", "open", 1)
}

func (h *history) print(ctx context.Context, calls []*pb.Call) error {
	for _, call := range calls {
		r := call.GetResult()
		switch {
		case h.follow && r.GetStatus() == tool.Open:
			h.open = append(h.open, r.GetExecutionId())
		case h.status != tool.Open && r.GetStatus() != h.status:
		case h.follow && !journal.Mentions(call, strings.ToLower(h.filter.GetQuery())):
		case h.json && call.GetAbridged():
			if err := h.showOne(ctx, r.GetExecutionId()); err != nil {
				return err
			}
		case h.json:
			if err := printJSON(call); err != nil {
				return err
			}
		default:
			fmt.Printf(historyRow, call.GetCreateTime().AsTime().Local().Format(time.Stamp), r.GetExecutionId(), cell(call.GetSessionId(), 12),
				statusWord(call), r.GetDuration().AsDuration().Round(time.Millisecond),
				cell(cmp.Or(r.GetTool(), r.GetRequestedTool())+" "+call.GetArguments(), 80))
		}
	}
	return nil
}
