package server

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/toolsidecar/toolsidecar/internal/decide/limit"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

// A rawStream is what grpc.ServerTransportStreamFromContext gives. gRPC itself buffers a whole message
// before any hook sees its size, so the intake reads the size here. Until it reads on, flow control
// keeps the rest with the sender.
type rawStream interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
	RecvCompress() string
}

// An intake reads the one request of an agent's RPC, once the chain has memory for it.
type intake struct{ *service }

// guard returns the service with its agent's RPCs behind the intake.
func (in intake) guard(desc grpc.ServiceDesc) *grpc.ServiceDesc {
	forAgents := func(name string) bool { return roles["/"+desc.ServiceName+"/"+name] == Agent }
	desc.Methods = slices.Clone(desc.Methods)
	for i, m := range desc.Methods {
		if forAgents(m.MethodName) {
			desc.Methods[i].Handler = func(srv any, ctx context.Context, _ func(any) error, next grpc.UnaryServerInterceptor) (any, error) {
				ctx, receive, release, err := in.admit(ctx)
				if err != nil {
					return nil, err
				}
				defer release()
				return m.Handler(srv, ctx, receive, next)
			}
		}
	}
	return &desc
}

// stream is the same for an RPC that answers one request with a stream. It stands outermost, so that
// the other interceptors see the message that it reads.
func (in intake) stream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	if info.IsClientStream || roles[info.FullMethod] != Agent {
		return next(srv, stream)
	}
	ctx, receive, release, err := in.admit(stream.Context())
	if err != nil {
		return err
	}
	defer release()
	return next(srv, admitted{stream, ctx, receive})
}

type admitted struct {
	grpc.ServerStream
	ctx     context.Context
	receive func(any) error
}

func (a admitted) Context() context.Context { return a.ctx }

func (a admitted) RecvMsg(m any) error { return a.receive(m) }

// admit reads the size of the request, and waits for memory if it is large.
func (in intake) admit(ctx context.Context) (_ context.Context, receive func(any) error, release func(), err error) {
	raw := grpc.ServerTransportStreamFromContext(ctx).(rawStream)
	var header [5]byte
	if err := raw.ReadMessageHeader(header[:]); err != nil {
		return nil, nil, nil, unreadable(err)
	}
	compressed, size := header[0] != 0, int(binary.BigEndian.Uint32(header[1:]))
	if size > MaxMessageBytes {
		return nil, nil, nil, tooLarge()
	}
	receive = func(m any) error { return read(raw, size, compressed, m.(proto.Message)) }
	counted := size
	if compressed {
		counted = min(size*bestCompression, MaxMessageBytes)
	}
	if counted <= limit.SmallBytes {
		return ctx, receive, func() {}, nil
	}
	// A stranger must not use up the memory.
	if _, err := in.Tokens.authorize(ctx); err != nil {
		return nil, nil, nil, err
	}
	ctx, release, err = in.Chain.Intake.Reserve(ctx, counted)
	return ctx, receive, release, toStatus(err)
}

// bestCompression is about the most that gzip can shrink a message by.
const bestCompression = 1000

func read(raw rawStream, size int, compressed bool, into proto.Message) error {
	data, err := raw.Read(size)
	if err != nil {
		return unreadable(err)
	}
	whole := data.MaterializeToBuffer(mem.DefaultBufferPool())
	data.Free()
	defer whole.Free()
	plain := whole.ReadOnlyData()
	if compressed {
		if plain, err = decompress(encoding.GetCompressor(raw.RecvCompress()), plain); err != nil {
			return err
		}
	}
	return unreadable(proto.Unmarshal(plain, into))
}

func decompress(compressor encoding.Compressor, data []byte) ([]byte, error) {
	if compressor == nil {
		return nil, unreadable(errors.New("it is compressed, and its encoding is not named"))
	}
	r, err := compressor.Decompress(bytes.NewReader(data))
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(r, MaxMessageBytes+1))
	}
	if len(data) > MaxMessageBytes {
		return nil, tooLarge()
	}
	return data, unreadable(err)
}

func tooLarge() error {
	return fault(codes.ResourceExhausted, "MESSAGE_TOO_LARGE", "the request is larger than the limit of %d MiB", MaxMessageBytes>>20)
}

func unreadable(err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	return fault(codes.Internal, "TRANSPORT", "the request cannot be read: %v", err)
}

// Bounded puts an HTTP entrance behind the chain's bound on memory. refuse answers a request that
// found none.
func Bounded(intake *limit.Intake, next, refuse http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size := int(min(r.ContentLength, MaxMessageBytes))
		if size < 0 { // A body that is sent in chunks counts as large once it is no longer small.
			start, _ := io.ReadAll(io.LimitReader(r.Body, limit.SmallBytes+1)) // The handler meets the same error.
			r.Body, size = io.NopCloser(io.MultiReader(bytes.NewReader(start), r.Body)), len(start)
			if size > limit.SmallBytes {
				size = tool.MaxArgumentBytes
			}
		}
		if size <= limit.SmallBytes {
			next.ServeHTTP(w, r)
			return
		}
		ctx, release, err := intake.Reserve(r.Context(), size)
		if err != nil {
			return
		}
		defer release()
		if limit.Overloaded(ctx) {
			refuse.ServeHTTP(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}
