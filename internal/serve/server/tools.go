package server

import (
	"context"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/parse/message"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

func (s *service) ListTools(ctx context.Context, req *pb.ListToolsRequest) (*pb.ListToolsResponse, error) {
	position, err := pagePosition(req.GetPageToken())
	if err != nil {
		return nil, err
	}
	format, err := message.ParseFormat(req.GetFormat())
	if err != nil {
		return nil, fault(codes.InvalidArgument, "INVALID_FIELD", "%v", err)
	}
	session := wire.FromSession(req.GetSession())
	session.Waits = s.Store.Claims.HasYielded(ctx, session.ID)
	s.Catalog.AwaitStartFor(ctx, &session)
	missing := s.Catalog.Await(ctx, &session, req.GetWait().AsDuration())
	var entries []*catalog.Entry
	if query := strings.TrimSpace(req.GetQuery()); query != "" {
		entries = s.Catalog.Search(&session, query)
	} else {
		entries = s.Catalog.Shown(&session, req.GetFoundTools())
	}
	p := newPage[*pb.Tool](req.GetPageSize(), maxPageSize)
	for position < int64(len(entries)) && p.add(wire.Tool(&entries[position].Spec)) {
		if format != "" { // A definition takes about as much room again.
			p.bytes += proto.Size(p.items[len(p.items)-1]) + 128
		}
		position++
	}
	response := &pb.ListToolsResponse{Tools: p.items, NextPageToken: p.next(position), MissingSources: missing}
	if format != "" {
		response.DefinitionsJson, response.Warnings = message.Define(format, p.items), message.Warnings(format, len(entries))
	}
	if req.GetPageToken() == "" {
		response.Instructions = s.Catalog.Instructions(&session)
	}
	return response, nil
}

func (s *service) CheckTool(ctx context.Context, req *pb.CheckToolRequest) (*pb.CheckToolResponse, error) {
	checked := s.Chain.Check(ctx, wire.WithCall(tool.Request{Session: wire.FromSession(req.GetSession())}, req))
	shown := text.Head(checked.Arguments, 1<<20)
	return &pb.CheckToolResponse{
		Result: wire.Result(checked.Result), Arguments: shown, ArgumentsTruncated: len(shown) < len(checked.Arguments), ShadowDecisions: checked.Shadows,
	}, nil
}
