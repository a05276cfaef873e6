package server

import (
	"context"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
)

func (s *service) UndoCall(ctx context.Context, req *pb.UndoCallRequest) (*pb.UndoCallResponse, error) {
	return s.History.Undo(ctx, req)
}
