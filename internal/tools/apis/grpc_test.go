package apis_test

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/google/uuid"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"
	reflectionv1 "google.golang.org/grpc/reflection/grpc_reflection_v1"
	reflectionv1alpha "google.golang.org/grpc/reflection/grpc_reflection_v1alpha"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
	"github.com/toolsidecar/toolsidecar/internal/tool"
)

const ordersProto = `
name: "orders.proto" package: "shop" syntax: "proto3" dependency: "google/protobuf/timestamp.proto"
message_type {name: "Order"
	field {name: "order_id" number: 1 type: TYPE_INT64}
	field {name: "request_id" number: 2 type: TYPE_STRING}
	field {name: "parts" number: 3 type: TYPE_MESSAGE type_name: ".shop.Order" label: LABEL_REPEATED}
	field {name: "due" number: 4 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp"}
	field {name: "state" number: 5 type: TYPE_ENUM type_name: ".shop.State"}
	field {name: "card" number: 6 type: TYPE_STRING oneof_index: 0}
	field {name: "cash" number: 7 type: TYPE_BOOL oneof_index: 0}
	oneof_decl {name: "payment"}}
enum_type {name: "State" value {name: "OPEN" number: 0} value {name: "PAID" number: 1}}
service {name: "Orders"
	method {name: "Get" input_type: ".shop.Order" output_type: ".shop.Order" options {idempotency_level: NO_SIDE_EFFECTS}}
	method {name: "Save" input_type: ".shop.Order" output_type: ".shop.Order" options {idempotency_level: IDEMPOTENT}}
	method {name: "Refund" input_type: ".shop.Order" output_type: ".shop.Order"}
	method {name: "Watch" input_type: ".shop.Order" output_type: ".shop.Order" server_streaming: true}}
source_code_info {
	location {path: [6, 0, 2, 0] span: [0, 0, 0] leading_comments: " Reads an order.\n"}
	location {path: [4, 0, 2, 0] span: [0, 0, 0] leading_comments: " The order's number.\n"}}`

// orders gives each request back, unless fail gives an error.
type orders struct {
	*grpc.Server
	// set is a descriptor set without its import.
	set string

	mu   sync.Mutex
	keys []string
}

func (*orders) GetServiceInfo() map[string]grpc.ServiceInfo {
	return map[string]grpc.ServiceInfo{"shop.Orders": {}}
}

func (o *orders) take() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	keys := o.keys
	o.keys = nil
	return keys
}

func newOrders(t *testing.T, version string, fail func(order string, n int) error) *orders {
	var file descriptorpb.FileDescriptorProto
	st.Must(t, prototext.Unmarshal([]byte(ordersProto), &file))
	described, err := protodesc.NewFile(&file, protoregistry.GlobalFiles)
	st.Must(t, err)
	set, err := proto.Marshal(&descriptorpb.FileDescriptorSet{File: []*descriptorpb.FileDescriptorProto{&file}})
	st.Must(t, err)
	o := &orders{set: st.WriteFile(t, "orders.binpb", string(set))}
	o.Server = grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		if method, _ := grpc.MethodFromServerStream(stream); !strings.HasPrefix(method, "/shop.") {
			return status.Error(codes.Unimplemented, "no such service")
		}
		order := dynamicpb.NewMessage(described.Messages().Get(0))
		if err := stream.RecvMsg(order); err != nil {
			return err
		}
		var fields struct{ OrderID, RequestID string }
		st.Must(t, json.Unmarshal([]byte(protojson.Format(order)), &fields))
		o.mu.Lock()
		o.keys = append(o.keys, fields.RequestID+strings.Join(metadata.ValueFromIncomingContext(stream.Context(), "x-key"), ""))
		n := len(o.keys)
		o.mu.Unlock()
		if fields.OrderID == "100" {
			order.Set(order.Descriptor().Fields().ByName("card"), protoreflect.ValueOfString(strings.Repeat("x", 10<<20)))
		} else if err := fail(fields.OrderID, n); err != nil {
			return err
		}
		return stream.SendMsg(order)
	}))
	files := new(protoregistry.Files)
	st.Must(t, errors.Join(files.RegisterFile(timestamppb.File_google_protobuf_timestamp_proto), files.RegisterFile(described)))
	switch options := (reflection.ServerOptions{Services: o, DescriptorResolver: files}); version {
	case "v1":
		reflectionv1.RegisterServerReflectionServer(o.Server, reflection.NewServerV1(options))
	case "v1alpha":
		reflectionv1alpha.RegisterServerReflectionServer(o.Server, reflection.NewServer(options))
	}
	t.Cleanup(o.Stop)
	return o
}

func (o *orders) listen(t *testing.T, network, address string) string {
	l, err := new(net.ListenConfig).Listen(t.Context(), network, address)
	st.Must(t, err)
	go o.Serve(l) //nolint:errcheck // Stop ends it.
	return l.Addr().String()
}

func ordersAt(address, more string) st.Option {
	return st.Config(allow + fmt.Sprintf("breaker: {failures: 100}\napis: {orders: {grpc: %q, operations: ['shop.Orders/*'], %s}}", address, more))
}

func never(string, int) error { return nil }

func TestUnaryMethodsAreToolsOverEachTransport(t *testing.T) {
	t.Parallel()
	for name, reach := range map[string]func(*testing.T, string) (*orders, st.Option){
		"TCP and reflection": func(t *testing.T, more string) (*orders, st.Option) {
			o := newOrders(t, "v1", never)
			return o, ordersAt(o.listen(t, "tcp", "127.0.0.1:0"), more)
		},
		"a socket and older reflection": func(t *testing.T, more string) (*orders, st.Option) {
			o := newOrders(t, "v1alpha", never)
			return o, ordersAt("unix://"+o.listen(t, "unix", filepath.Join(st.ShortDir(t), "s")), more)
		},
		"TLS and descriptors": func(t *testing.T, more string) (*orders, st.Option) {
			o := newOrders(t, "", never)
			web := httptest.NewUnstartedServer(o)
			web.EnableHTTP2 = true
			web.StartTLS()
			t.Cleanup(web.Close)
			ca := st.WriteFile(t, "ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: web.Certificate().Raw})))
			return o, ordersAt(web.Listener.Addr().String(), fmt.Sprintf("ca_file: %q, descriptors: %q, %s", ca, o.set, more))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o, config := reach(t, "headers: {X-Key: from-the-config}")
			s := st.Start(t, config)
			tools := listed(t, s)
			get, save := tools["api__orders__Orders_Get"], tools["api__orders__Orders_Save"]
			st.Equal(t, "the tools", fmt.Sprint(len(tools), get.GetReadOnly(), save.GetReadOnly(), save.GetIdempotent()), "3 true false true")
			st.Equal(t, "the description", get.GetDescription(), "Reads an order.\n\nshop.Orders/Get")
			st.Equal(t, "a field's comment", strings.Contains(get.GetInputSchemaJson(), "The order's number."), true)
			st.Equal(t, "the log names the stream", strings.Contains(s.Logs(), "shop.Orders/Watch is left out: it streams"), true)
			result := s.Execute("api__orders__Get", `{"order_id":9007199254740993,"due":"2024-01-02T03:04:05Z","parts":[{"orderId":"2","state":"PAID"}]}`)
			st.Equal(t, "the answer", result.GetText(), `{"orderId":"9007199254740993","requestId":"","parts":[{"orderId":"2","requestId":"","parts":[],"state":"PAID"}],`+
				`"due":"2024-01-02T03:04:05Z","state":"OPEN"}`)
			st.Want(t, s.Execute(save.GetName(), `{"card":"a","cash":true}`), tool.Refused, "oneof")
			st.Equal(t, "the metadata", fmt.Sprint(o.take()), "[from-the-config]")
		})
	}
}

func TestEachStatusCodeHasItsClass(t *testing.T) {
	t.Parallel()
	o := newOrders(t, "v1", func(order string, _ int) error {
		code, _ := strconv.Atoi(order)
		return status.Error(codes.Code(code), "the service's words")
	})
	s := st.Start(t, ordersAt(o.listen(t, "tcp", "127.0.0.1:0"), ""))
	lost := []codes.Code{codes.Canceled, codes.Unknown, codes.DeadlineExceeded, codes.Internal, codes.Unavailable, codes.DataLoss, 17}
	for code := codes.Canceled; code <= 17; code++ {
		want, requests := tool.Failed, 1
		if slices.Contains(lost, code) {
			want = tool.OutcomeUnknown
		} else if code == codes.ResourceExhausted {
			requests = 3
		}
		result := s.Execute("api__orders__Orders_Refund", fmt.Sprintf(`{"orderId":%d}`, code), st.Repeating)
		st.Want(t, result, want, "the service's words")
		st.Equal(t, code.String(), fmt.Sprint(len(o.take()), result.GetError().GetMayHaveActed()), fmt.Sprint(requests, false))
	}
	st.Want(t, s.Execute("api__orders__Orders_Refund", `{"orderId":100}`, st.Repeating), tool.OutcomeUnknown, "larger than max")
	st.Equal(t, "requests with an answer that is too large", len(o.take()), 1)
	o.Stop()
	st.Eventually(t, "a service that is away is known not to have acted", func() bool {
		result := s.Execute("api__orders__Orders_Refund", `{}`, st.Repeating, st.Attempts(1))
		return result.GetStatus() == tool.Failed && !result.GetError().GetMayHaveActed()
	})
}

func TestLostAnswerIsRetriedUnderOneRequestID(t *testing.T) {
	t.Parallel()
	o := newOrders(t, "v1", func(_ string, n int) error {
		return status.Error(map[int]codes.Code{1: codes.Unavailable, 2: codes.Aborted}[n], "not now")
	})
	s := st.Start(t, ordersAt(o.listen(t, "tcp", "127.0.0.1:0"), "idempotency: {field: request_id, window: 1h}"))
	st.Want(t, s.Execute("api__orders__Orders_Refund", `{"orderId":7,"requestId":"mine"}`), tool.Refused)
	st.Want(t, s.Execute("api__orders__Orders_Refund", `{"orderId":7}`, st.Key("k")), tool.OK)
	keys := o.take()
	id := uuid.MustParse(keys[0])
	st.Equal(t, "attempts, ids and their form", fmt.Sprint(len(keys), len(slices.Compact(keys)), id.Version(), id.Variant()), "3 1 VERSION_4 RFC4122")
}

func TestServiceWithNoReflectionSaysWhatToDo(t *testing.T) {
	t.Parallel()
	s := st.Start(t, ordersAt(newOrders(t, "", never).listen(t, "tcp", "127.0.0.1:0"), ""))
	st.Want(t, s.Execute("api__orders__Orders_Get", `{}`), tool.Refused, "descriptors")
}
