package apis

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/toolsidecar/toolsidecar/internal/parse/document"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tools/apis/rpc"
)

// dial connects when the first call is made. gRPC's own retries are off, since the chain decides what may be repeated.
func (s *service) dial() (*grpc.ClientConn, error) {
	socket, isSocket := strings.CutPrefix(s.GRPC, "unix://")
	authority, local := "localhost", true
	if !isSocket {
		host, _, err := net.SplitHostPort(s.GRPC)
		if err != nil || host == "" || strings.Contains(s.GRPC, "/") {
			return nil, errors.New("its entry in the config cannot be used: grpc must be HOST:PORT or unix://PATH")
		}
		address, _ := netip.ParseAddr(host) // A name is no loopback address.
		authority, local = s.GRPC, host == "localhost" || address.IsLoopback()
	}
	security := insecure.NewCredentials()
	if s.TLS != nil && *s.TLS || s.TLS == nil && (!local || s.roots != nil) {
		config := &tls.Config{}
		if s.roots != nil {
			config.RootCAs = x509.NewCertPool()
			config.RootCAs.AppendCertsFromPEM(s.roots)
		}
		security = credentials.NewTLS(config)
	}
	pacing := backoff.DefaultConfig
	pacing.BaseDelay, pacing.MaxDelay = firstBackoff, lastBackoff
	return grpc.NewClient("passthrough:///"+authority, grpc.WithTransportCredentials(security), grpc.WithUserAgent("toolsidecar/"+tool.Version),
		grpc.WithDisableRetry(), grpc.WithDisableServiceConfig(), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(rpc.MaxMessageBytes)),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: pacing, MinConnectTimeout: 20 * time.Second}),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			if isSocket {
				return new(net.Dialer).DialContext(ctx, "unix", s.path(socket))
			}
			return s.Guard.Dial(ctx, s.GRPC, true)
		}))
}

func withMetadata(ctx context.Context, header http.Header) context.Context {
	propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(header))
	md := metadata.MD{}
	for name, values := range header {
		md.Set(name, values...)
	}
	return metadata.NewOutgoingContext(ctx, md)
}

func (s *service) listMethods(ctx context.Context, conn *grpc.ClientConn) ([]Operation, error) {
	if s.Descriptors != "" {
		data, err := document.ReadFile(s.path(s.Descriptors), rpc.MaxDescriptorBytes)
		if err != nil {
			return nil, err
		}
		methods, err := rpc.ReadSet(data)
		return s.methodsOf(methods, conn), err
	}
	header, err := s.ownHeaders(ctx)
	if err != nil {
		return nil, awayError{err}
	}
	methods, err := rpc.Reflect(withMetadata(ctx, header), conn)
	if err != nil {
		conn.ResetConnectBackoff()
		return nil, awayError{fmt.Errorf("it did not list its methods: %w", err)}
	}
	return s.methodsOf(methods, conn), nil
}

func (s *service) methodsOf(methods []rpc.Method, conn *grpc.ClientConn) (all []Operation) {
	for _, m := range methods {
		all = append(all, Operation{
			ID: m.ID(), Summary: m.Comment, short: string(m.Parent().Name() + "_" + m.Name()),
			build: func(name string) (tool.Tool, error) { return s.grpcTool(name, m, conn) },
		})
	}
	return all
}

type grpcTool struct {
	*service
	method rpc.Method
	conn   *grpc.ClientConn
	// key is the field that takes the effect id, or nil.
	key       protoreflect.FieldDescriptor
	described tool.Spec
}

func (s *service) grpcTool(name string, m rpc.Method, conn *grpc.ClientConn) (tool.Tool, error) {
	key := m.KeyField(s.Idempotency.Field)
	schema, err := m.Schema(key)
	if err != nil {
		return nil, err
	}
	spec, err := s.spec(name, strings.TrimSpace(text.Clip(m.Comment(), maxReason)+"\n\n"+m.ID()), schema, s.GRPC+"/"+m.ID(), key != nil)
	spec.ReadOnly = m.Level() == descriptorpb.MethodOptions_NO_SIDE_EFFECTS
	spec.Idempotent = m.Level() == descriptorpb.MethodOptions_IDEMPOTENT
	spec.Unmapped = string(m.Name())
	return &grpcTool{s, m, conn, key, spec}, err
}

func (t *grpcTool) Spec() tool.Spec { return t.described }

// Aliases implements tool.Aliased. The JSON mapping takes a field by either name.
func (t *grpcTool) Aliases() tool.Aliases { return tool.Aliases{KeyAliases: t.method.FieldNames()} }

// Inspect refuses what cannot be sent, so that nobody is asked to approve it.
func (t *grpcTool) Inspect(call *tool.Call) (tool.Traits, error) {
	_, err := t.headers(call.Session.Credentials)
	if err == nil {
		_, err = t.method.Request(call.Arguments)
	}
	return tool.Traits{}, err
}

func (t *grpcTool) Run(ctx context.Context, call *tool.Call) (tool.Output, error) {
	header, err := t.headers(call.Session.Credentials)
	if err != nil {
		return tool.Output{}, err
	}
	request, err := t.method.Request(call.Arguments)
	if err != nil {
		return tool.Output{}, err
	}
	if err := t.web.Authorize(ctx, header, t.oauth, t.roots, call.Secrets); err != nil {
		return tool.Output{}, err
	}
	if t.addKey(header, call, t.key != nil); t.key != nil {
		request.Set(t.key, protoreflect.ValueOfString(randomShaped(call)))
	}
	answer, e := t.method.Call(withMetadata(ctx, header), t.conn, call, request)
	if e == nil {
		return tool.Output{JSON: answer}, nil
	}
	if e.Category == tool.Authentication {
		t.web.ForgetTokens()
	}
	return tool.Output{}, e
}
