// Package rpc finds the methods of a gRPC service, gives each a JSON Schema, and calls the unary ones with JSON.
package rpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	reflection "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
)

// MaxDescriptorBytes bounds the descriptors of one service, and maxFiles their number.
const (
	MaxDescriptorBytes = 64 << 20
	maxFiles           = 10_000
)

// A Method is safe for concurrent use.
type Method struct {
	protoreflect.MethodDescriptor
	types *dynamicpb.Types
}

// ID is the method as gRPC names it, such as shop.Orders/Cancel.
func (m Method) ID() string { return string(m.Parent().FullName()) + "/" + string(m.Name()) }

// Comment is empty where the descriptors have none.
func (m Method) Comment() string { return commentOf(m.MethodDescriptor) }

// Level is the method's idempotency_level.
func (m Method) Level() descriptorpb.MethodOptions_IdempotencyLevel {
	options, _ := m.Options().(*descriptorpb.MethodOptions)
	return options.GetIdempotencyLevel()
}

func commentOf(d protoreflect.Descriptor) string {
	at := d.ParentFile().SourceLocations().ByDescriptor(d)
	return strings.Join(strings.Fields(at.LeadingComments+" "+at.TrailingComments), " ")
}

// files holds descriptors by their paths.
type files map[string]*descriptorpb.FileDescriptorProto

// missing lists the imports that are not there.
func (all files) missing() (paths []string) {
	for _, file := range all {
		paths = append(paths, slices.DeleteFunc(slices.Clone(file.GetDependency()), func(path string) bool { return all[path] != nil })...)
	}
	return slices.Compact(slices.Sorted(slices.Values(paths)))
}

// methods lists those of the services that are wanted, by name. An import that is missing counts only where it is used.
func (all files) methods(wanted func(service string) bool) (methods []Method, _ error) {
	for added := true; added; {
		added = false
		for _, path := range all.missing() {
			if known, err := protoregistry.GlobalFiles.FindFileByPath(path); err == nil && strings.HasPrefix(path, "google/") {
				all[path], added = protodesc.ToFileDescriptorProto(known), true
			}
		}
	}
	registry, err := protodesc.FileOptions{AllowUnresolvable: true}.NewFiles(&descriptorpb.FileDescriptorSet{File: slices.Collect(maps.Values(all))})
	if err != nil {
		return nil, fmt.Errorf("its descriptors cannot be used: %w", err)
	}
	types := dynamicpb.NewTypes(registry)
	for file := range registry.RangeFiles {
		for i := range file.Services().Len() {
			if service := file.Services().Get(i); wanted(string(service.FullName())) {
				for j := range service.Methods().Len() {
					methods = append(methods, Method{service.Methods().Get(j), types})
				}
			}
		}
	}
	slices.SortFunc(methods, func(a, b Method) int { return strings.Compare(a.ID(), b.ID()) })
	return methods, nil
}

// ReadSet lists the methods in a FileDescriptorSet.
func ReadSet(data []byte) ([]Method, error) {
	var set descriptorpb.FileDescriptorSet
	if proto.Unmarshal(data, &set) != nil || len(set.GetFile()) == 0 {
		return nil, errors.New("it is no descriptor set; make one with protoc --include_imports --include_source_info --descriptor_set_out, or buf build -o")
	}
	all := files{}
	for _, file := range set.GetFile() {
		all[file.GetName()] = file
	}
	return all.methods(func(string) bool { return true })
}

// Reflect asks a server for its methods.
func Reflect(ctx context.Context, conn *grpc.ClientConn) (methods []Method, err error) {
	// The two versions have the same messages, and many servers have only the older.
	for _, version := range []string{"v1", "v1alpha"} {
		if methods, err = reflectAs(ctx, conn, version); status.Code(err) != codes.Unimplemented {
			return methods, err
		}
	}
	return nil, errors.New("it has no reflection; name a descriptor set under descriptors")
}

func reflectAs(ctx context.Context, conn *grpc.ClientConn, version string) ([]Method, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/grpc.reflection."+version+".ServerReflection/ServerReflectionInfo")
	if err != nil {
		return nil, err
	}
	all, size, asked := files{}, 0, 0
	ask := func(request *reflection.ServerReflectionRequest) (*reflection.ServerReflectionResponse, error) {
		if err := stream.SendMsg(request); err != nil && !errors.Is(err, io.EOF) { // After EOF, RecvMsg says why.
			return nil, err
		}
		response := new(reflection.ServerReflectionResponse)
		if err := stream.RecvMsg(response); err != nil {
			return nil, err
		}
		if size, asked = size+proto.Size(response), asked+1; size > MaxDescriptorBytes || asked > maxFiles {
			return nil, fmt.Errorf("its descriptors are over the limit of %d MiB or %d files", MaxDescriptorBytes>>20, maxFiles)
		}
		for _, data := range response.GetFileDescriptorResponse().GetFileDescriptorProto() {
			file := new(descriptorpb.FileDescriptorProto)
			if err := proto.Unmarshal(data, file); err != nil {
				return nil, err
			}
			all[file.GetName()] = file
		}
		return response, nil
	}
	list, err := ask(&reflection.ServerReflectionRequest{MessageRequest: &reflection.ServerReflectionRequest_ListServices{ListServices: "*"}})
	served := map[string]bool{}
	for _, service := range list.GetListServicesResponse().GetService() {
		if name := service.GetName(); err == nil && !strings.HasPrefix(name, "grpc.reflection.") {
			served[name] = true
			_, err = ask(&reflection.ServerReflectionRequest{MessageRequest: &reflection.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: name}})
		}
	}
	for tried := map[string]bool{}; err == nil; {
		missing := slices.DeleteFunc(all.missing(), func(path string) bool { return tried[path] })
		if len(missing) == 0 {
			return all.methods(func(service string) bool { return served[service] })
		}
		tried[missing[0]] = true
		_, err = ask(&reflection.ServerReflectionRequest{MessageRequest: &reflection.ServerReflectionRequest_FileByFilename{FileByFilename: missing[0]}})
	}
	return nil, err
}
