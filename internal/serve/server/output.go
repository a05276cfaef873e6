package server

import (
	"cmp"
	"context"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/output"
)

func (s *service) GetOutput(ctx context.Context, req *pb.GetOutputRequest) (*pb.GetOutputResponse, error) {
	whole, err := output.Load(ctx, s.Store.Journal, cmp.Or(req.GetSessionId(), tool.DefaultSession), tool.ExecutionID(req.GetExecutionId()))
	if err != nil {
		return nil, err
	}
	if whole.Text == whole.JSON {
		return &pb.GetOutputResponse{OutputJson: whole.JSON}, nil
	}
	return &pb.GetOutputResponse{Text: whole.Text, OutputJson: whole.JSON}, nil
}
