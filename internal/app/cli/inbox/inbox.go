// Package inbox is the operator's inbox of escalations, in a terminal.
package inbox

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// Whole returns the escalation with its arguments uncut.
func Whole(ctx context.Context, client pb.SidecarServiceClient, e *pb.Escalation) (*pb.Escalation, error) {
	if !e.GetArgumentsTruncated() {
		return e, nil
	}
	response, err := client.GetEscalation(ctx, &pb.GetEscalationRequest{EscalationId: e.GetId()})
	return response.GetEscalation(), err
}

// Describe shows the whole call. Each line that a model wrote is indented behind a bar, so that
// none can pass for a line of ours.
func Describe(e *pb.Escalation) string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s  %s\n", e.GetId(), text.VisibleLine(e.GetTool()))
	row := func(name, value string) {
		if value != "" {
			fmt.Fprintf(&b, "  %-9s  %s\n", name, text.VisibleLine(value))
		}
	}
	row("session", e.GetSession().GetId())
	row("principal", e.GetSession().GetPrincipal())
	row("asked", e.GetCreateTime().AsTime().Local().Format(time.Stamp))
	row("why", e.GetReason())
	if e.GetLeavesGuard() {
		row("warning", "This call leaves a guard.")
	}
	if e.GetState() == tool.Denied {
		row("denied by", e.GetDecidedBy())
		row("reason", e.GetDecisionReason())
		row("until", e.GetExpireTime().AsTime().Local().Format(time.Stamp))
	}
	quote := func(s string) {
		for line := range strings.Lines(text.Visible(s)) {
			b.WriteString("  │ " + strings.TrimSuffix(line, "\n") + "\n")
		}
	}
	quote(arguments(e.GetArguments()))
	if e.GetPreview() != "" {
		b.WriteString("  what will happen\n")
		quote(e.GetPreview())
	}
	return b.String()
}

// arguments lays a JSON object out for reading: a text of several lines as those lines. The path comes first.
func arguments(object string) string {
	var places, rest strings.Builder
	dec := jsontext.NewDecoder(strings.NewReader(object))
	if open, err := dec.ReadToken(); err != nil || open.Kind() != '{' || dec.PeekKind() == '}' {
		return object
	}
	for dec.PeekKind() != '}' {
		var key string
		if json.UnmarshalDecode(dec, &key) != nil {
			return object
		}
		value, err := dec.ReadValue()
		if err != nil {
			return object
		}
		var s string
		if json.Unmarshal(value, &s) == nil && strings.Contains(s, "\n") {
			s = "\n    " + strings.ReplaceAll(s, "\n", "\n    ")
		} else {
			value = value.Clone()
			_ = value.Indent(jsontext.WithIndent("  ")) // It was read as valid.
			s = " " + string(value)
		}
		to := &rest
		if text.IsPlace(key) {
			to = &places
		}
		fmt.Fprintf(to, "%s:%s\n", text.VisibleLine(key), s)
	}
	return places.String() + rest.String()
}

type inbox struct {
	out     io.Writer
	lines   chan string
	events  chan *pb.Escalation
	pending []*pb.Escalation
	// answered holds those that were dealt with in a group, perhaps before their own event came. singly holds the
	// groups that the operator takes one by one.
	answered, singly map[string]bool
}

var (
	errQuit  = errors.New("quit")
	errEnded = errors.New("it was decided elsewhere, or has expired")
)

// Run asks about each pending escalation, and those that come later, until the input ends.
func Run(ctx context.Context, client pb.SidecarServiceClient, in io.Reader, out io.Writer, decide func(context.Context, *pb.ApproveEscalationRequest) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watch, err := client.WatchEscalations(ctx, &pb.WatchEscalationsRequest{})
	if err != nil {
		return err
	}
	box := &inbox{out: out, lines: make(chan string), events: make(chan *pb.Escalation), answered: map[string]bool{}, singly: map[string]bool{}}
	// Reading a terminal cannot be cancelled, so this goroutine ends with the program.
	go func() {
		for lines := bufio.NewScanner(in); lines.Scan(); {
			box.lines <- strings.TrimSpace(lines.Text())
		}
		cancel(errQuit)
	}()
	go func() {
		for ctx.Err() == nil {
			event, err := watch.Recv()
			if err != nil {
				cancel(err)
				return
			}
			select {
			case box.events <- event.GetEscalation():
			case <-ctx.Done():
			}
		}
	}()
	fmt.Fprintln(out, "Waiting for calls that need approval. q quits.")
	for err == nil {
		err = box.next(ctx, client, decide)
	}
	if errors.Is(err, errQuit) {
		return nil
	}
	return err
}

func (b *inbox) next(ctx context.Context, client pb.SidecarServiceClient, decide func(context.Context, *pb.ApproveEscalationRequest) error) error {
	if len(b.pending) == 0 {
		line, err := b.wait(ctx, func() bool { return len(b.pending) > 0 })
		if line == "q" {
			return errQuit
		}
		return ignore(err, errEnded)
	}
	if group, err := b.groupOf(ctx, client, b.pending[0]); err != nil {
		return err
	} else if len(group) > 1 {
		return b.askGroup(ctx, group, decide)
	}
	e, err := Whole(ctx, client, b.pending[0])
	if err != nil {
		return err
	}
	fmt.Fprint(b.out, "\n", Describe(e))
	request, err := b.ask(ctx, e)
	b.drop(e)
	switch {
	case errors.Is(err, errEnded):
		// An answer that is half typed must not land on the next call.
		_, err = b.prompt(ctx, nil, "\nThat call was decided elsewhere, or has expired. Press Enter to go on.")
	case request != nil:
		if err := decide(ctx, request); err != nil {
			fmt.Fprintln(b.out, text.Visible(status.Convert(err).Message()))
			if code := status.Code(err); code == codes.InvalidArgument || code == codes.PermissionDenied {
				b.pending = slices.Insert(b.pending, 0, e) // It still waits, for another answer.
			}
		}
	}
	return err
}

func ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

func (b *inbox) drop(e *pb.Escalation) {
	b.pending = slices.DeleteFunc(b.pending, func(p *pb.Escalation) bool { return p.GetId() == e.GetId() })
}

// wait returns the next line, or errEnded once a change to the escalations has made over true.
func (b *inbox) wait(ctx context.Context, over func() bool) (string, error) {
	for !over() {
		select {
		case line := <-b.lines:
			return line, nil
		case e := <-b.events:
			if b.drop(e); e.GetState() == tool.Pending && !b.answered[e.GetId()] {
				b.pending = append(b.pending, e)
			}
		case <-ctx.Done():
			return "", context.Cause(ctx)
		}
	}
	return "", errEnded
}

// prompt asks a question that lasts while e, if there is one, is pending.
func (b *inbox) prompt(ctx context.Context, e *pb.Escalation, question string) (string, error) {
	fmt.Fprint(b.out, question, " ")
	return b.wait(ctx, func() bool { return e != nil && (len(b.pending) == 0 || b.pending[0].GetId() != e.GetId()) })
}

// ask returns the operator's decision, or nil if they skip the call.
func (b *inbox) ask(ctx context.Context, e *pb.Escalation) (*pb.ApproveEscalationRequest, error) {
	request := &pb.ApproveEscalationRequest{EscalationId: e.GetId(), Decision: pb.ApprovalDecision_APPROVAL_DECISION_APPROVE}
	for {
		answer, err := b.prompt(ctx, e, "Approve? [y] once  [s] for the session  [a] always  [e] edit  [d] deny  [k] skip  [q] quit >")
		if err != nil {
			return nil, err
		}
		switch strings.ToLower(answer) {
		case "y", "yes":
			return request, nil
		case "s":
			request.Scope = tool.ForSession
		case "a":
			request.Scope = tool.Always
		case "e":
			request.ArgumentsPatch, err = b.prompt(ctx, e, `The arguments to change, as JSON such as {"amount": 50}; Enter goes back >`)
			if err == nil && request.GetArgumentsPatch() == "" {
				continue
			}
			return request, err
		case "d", "n", "no":
			request.Decision = pb.ApprovalDecision_APPROVAL_DECISION_DENY
			request.Reason, err = b.prompt(ctx, e, "Reason, for the model >")
			return request, err
		case "k":
			return nil, nil
		case "q":
			return nil, errQuit
		default:
			continue
		}
		request.Reach, err = b.askReach(ctx, e)
		return request, err
	}
}

func (b *inbox) askReach(ctx context.Context, e *pb.Escalation) (*pb.GrantReach, error) {
	question := "Cover what? [Enter] this exact call  [*] the whole tool"
	if e.GetTool() == approval.CommandTool {
		question += "  or type a command prefix, such as: " + text.VisibleLine(approval.SuggestPrefix(e.GetArguments()))
	}
	answer, err := b.prompt(ctx, e, question+" >")
	if err != nil || answer == "" {
		return nil, err
	}
	reach := &pb.GrantReach{WholeTool: answer == "*"}
	if !reach.GetWholeTool() {
		reach.CommandPrefix = strings.Fields(answer)
	}
	if warning := approval.PrefixWarning(e.GetTool(), e.GetArguments(), reach.GetCommandPrefix()); warning != "" {
		if answer, err = b.prompt(ctx, e, warning+" Use it all the same? [y/N] >"); err != nil {
			return nil, err
		}
		if !strings.EqualFold(answer, "y") {
			return b.askReach(ctx, e)
		}
	}
	if e.GetLeavesGuard() {
		answer, err = b.prompt(ctx, e, "Also when they leave a guard? [y/N] >")
		reach.LeaveGuard = strings.EqualFold(answer, "y")
	}
	return reach, err
}
