package server

import (
	"context"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
	"github.com/toolsidecar/toolsidecar/internal/tools/wasm"
)

func (s *service) InstallTool(ctx context.Context, req *pb.InstallToolRequest) (*pb.InstallToolResponse, error) {
	info, replaced, err := s.WASM.Install(ctx, req.GetName(), req.GetWasm(), []byte(req.GetCapabilitiesJson()))
	if err != nil {
		return nil, err
	}
	return &pb.InstallToolResponse{Tool: installedTool(info), Replaced: replaced}, nil
}

func (s *service) RemoveTool(ctx context.Context, req *pb.RemoveToolRequest) (*pb.RemoveToolResponse, error) {
	return &pb.RemoveToolResponse{}, s.WASM.Remove(ctx, req.GetName())
}

func (s *service) ListInstalledTools(ctx context.Context, req *pb.ListInstalledToolsRequest) (*pb.ListInstalledToolsResponse, error) {
	position, err := pagePosition(req.GetPageToken())
	if err != nil {
		return nil, err
	}
	all, err := s.WASM.List(ctx)
	if err != nil {
		return nil, err
	}
	p := newPage[*pb.InstalledTool](req.GetPageSize(), maxPageSize)
	for position < int64(len(all)) && p.add(installedTool(all[position])) {
		position++
	}
	return &pb.ListInstalledToolsResponse{Tools: p.items, NextPageToken: p.next(position)}, nil
}

func installedTool(info wasm.Info) *pb.InstalledTool {
	t := &pb.InstalledTool{Name: text.Valid(info.Name), Error: text.Valid(info.Error)}
	if info.Error == "" {
		t.Description, t.InputSchemaJson = info.Description, string(info.Schema)
		t.CapabilitiesJson, t.ReadOnly = info.Capabilities.String(), info.Capabilities.ReadOnly()
		t.Sha256, t.SizeBytes, t.Warnings = info.Digest, int64(info.Size), wire.Each(info.Warnings, text.Valid)
	}
	return t
}
