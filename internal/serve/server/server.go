// Package server answers the RPCs of the contract: listeners, authentication, handlers, and the one
// place where errors become gRPC statuses.
package server

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"buf.build/go/protovalidate"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	validate "github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/protovalidate"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/catalog"
	"github.com/toolsidecar/toolsidecar/internal/decide/approval"
	"github.com/toolsidecar/toolsidecar/internal/interceptor"
	"github.com/toolsidecar/toolsidecar/internal/operator"
	"github.com/toolsidecar/toolsidecar/internal/store"
	"github.com/toolsidecar/toolsidecar/internal/tools/build"
	"github.com/toolsidecar/toolsidecar/internal/tools/hosted"
	"github.com/toolsidecar/toolsidecar/internal/tools/undo"
	"github.com/toolsidecar/toolsidecar/internal/tools/wasm"
)

// MaxMessageBytes is the size of the largest message that the server takes.
const MaxMessageBytes = 32 << 20

// Options is what a Server needs.
type Options struct {
	Chain    *interceptor.Chain
	Operator *operator.Service
	Catalog  *catalog.Catalog
	Store    *store.Store
	WASM     *wasm.Manager
	Builder  *build.Builder
	Hosts    *hosted.Hosts
	History  *undo.History
	// ConsoleURL is empty if the console is not served.
	ConsoleURL string
	Tokens     Tokens
	Log        *slog.Logger
	// ConsoleLink makes a link to a login that lasts while valid holds. It is nil where no console is served.
	ConsoleLink func(by approval.Actor, valid func() bool) (url string, expires time.Time)
	// Observers see every RPC, inside logging and outside recovery.
	Observers []Middleware
}

// Middleware is one interceptor in both its forms, so that none can skip streams.
type Middleware struct {
	Unary  grpc.UnaryServerInterceptor
	Stream grpc.StreamServerInterceptor
}

// Server is the gRPC server.
type Server struct {
	*grpc.Server
	health *health.Server
	hosts  *hosted.Hosts
	stop   context.CancelFunc
}

// service holds the handlers. ExecuteTool has none: the chain's interceptor answers it.
type service struct {
	pb.UnimplementedSidecarServiceServer
	Options
	// stopping ends when the server starts to shut down. Streams that have no end of their own heed it.
	stopping context.Context
}

// New makes a server that reports NOT_SERVING until SetServing.
func New(o Options) *Server {
	svc := &service{Options: o}
	var unary []grpc.UnaryServerInterceptor
	stream := []grpc.StreamServerInterceptor{intake{svc}.stream}
	for _, m := range middleware(o) {
		unary, stream = append(unary, m.Unary), append(stream, m.Stream)
	}
	s := &Server{health: health.NewServer(), hosts: o.Hosts, Server: grpc.NewServer(
		grpc.ChainUnaryInterceptor(append(unary, o.Chain.Unary)...),
		grpc.ChainStreamInterceptor(stream...),
		grpc.MaxRecvMsgSize(MaxMessageBytes),
		grpc.StaticStreamWindowSize(1<<20),
		grpc.StaticConnWindowSize(8<<20),
		grpc.NumStreamWorkers(32),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.WaitForHandlers(true),
	)}
	svc.stopping, s.stop = context.WithCancel(context.Background())
	s.RegisterService(intake{svc}.guard(pb.SidecarService_ServiceDesc), svc)
	grpc_health_v1.RegisterHealthServer(s, s.health)
	reflection.Register(s)
	s.setHealth(grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	return s
}

func middleware(o Options) []Middleware {
	validator := protovalidate.GlobalValidator
	recovered := recovery.WithRecoveryHandler(func(p any) error {
		o.Log.Error("panic", "panic", fmt.Sprint(p), "stack", string(debug.Stack()))
		return errPanic
	})
	var list []Middleware
	// Its fields cost a twentieth of a call even where they are dropped. The error mapper logs failures.
	if o.Log.Enabled(context.Background(), slog.LevelDebug) {
		logger := logging.LoggerFunc(func(ctx context.Context, _ logging.Level, message string, fields ...any) {
			o.Log.DebugContext(ctx, message, fields...)
		})
		atEnd := logging.WithLogOnEvents(logging.FinishCall)
		list = append(list, Middleware{logging.UnaryServerInterceptor(logger, atEnd), logging.StreamServerInterceptor(logger, atEnd)})
	}
	list = append(list, o.Observers...)
	return append(list,
		errorMapper(o.Log),
		Middleware{recovery.UnaryServerInterceptor(recovered), recovery.StreamServerInterceptor(recovered)},
		// Before validation, so that a stranger learns nothing of the contract.
		Middleware{auth.UnaryServerInterceptor(o.Tokens.authorize), auth.StreamServerInterceptor(o.Tokens.authorize)},
		Middleware{validate.UnaryServerInterceptor(validator), validate.StreamServerInterceptor(validator)},
	)
}

// SetServing turns health to SERVING.
func (s *Server) SetServing() { s.setHealth(grpc_health_v1.HealthCheckResponse_SERVING) }

// SetNotServing turns health to NOT_SERVING.
func (s *Server) SetNotServing() { s.setHealth(grpc_health_v1.HealthCheckResponse_NOT_SERVING) }

// Serving reports what health says.
func (s *Server) Serving(ctx context.Context) bool {
	response, _ := s.health.Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	return response.GetStatus() == grpc_health_v1.HealthCheckResponse_SERVING
}

func (s *Server) setHealth(status grpc_health_v1.HealthCheckResponse_ServingStatus) {
	s.health.SetServingStatus("", status)
	s.health.SetServingStatus(pb.SidecarService_ServiceDesc.ServiceName, status)
}

// Shutdown takes no new RPCs, runs drain, and then ends the RPCs that are left.
func (s *Server) Shutdown(drain func()) {
	s.health.Shutdown()
	s.hosts.Drain()
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		s.GracefulStop()
	}()
	drain()
	s.stop()
	// The last results are on their way out. A client that reads none must not hold the exit up.
	select {
	case <-stopped:
	case <-time.After(time.Second):
		s.Stop()
		<-stopped
	}
}
