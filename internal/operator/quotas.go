package operator

import (
	"context"
	"math/big"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/store/quotas"
)

// maxListedPools is how many pools of one quota are listed.
const maxListedPools = 1000

// Quotas lists what the pools of each configured quota have used.
func (s *Service) Quotas(ctx context.Context) (*pb.ListQuotasResponse, error) {
	list := &pb.ListQuotasResponse{}
	for _, q := range s.Chain.Settings().Quotas {
		usages, err := s.Store.Quotas.Usages(ctx, q.Name, q.Window, maxListedPools+1)
		if err != nil {
			return nil, err
		}
		if len(usages) > maxListedPools {
			usages, list.Truncated = usages[:maxListedPools], true
		}
		if len(usages) == 0 {
			usages = []quotas.Usage{{Used: new(big.Rat)}}
		}
		for _, u := range usages {
			list.Uses = append(list.Uses, &pb.QuotaUse{
				Name: q.Name, Per: u.Per, Used: limit.Format(u.Used), Max: limit.Format(q.Max.Rat()), Window: durationpb.New(q.Window), Shadow: q.Shadow,
			})
		}
	}
	return list, nil
}
