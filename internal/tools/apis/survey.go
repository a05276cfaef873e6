package apis

import (
	"fmt"
	"net/url"

	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/parse/document"
	"github.com/toolsidecar/toolsidecar/internal/tools/apis/openapi"
	"github.com/toolsidecar/toolsidecar/internal/tools/apis/rpc"
)

// A Survey is what a file offers. Its operations can be checked, and not called.
type Survey struct {
	Operations []Operation
	// Faults names the paths that cannot be read.
	Faults []error
	// GRPC says that the file is a descriptor set. Server is the address that any other suggests.
	GRPC   bool
	Server string
}

// Read surveys an OpenAPI document or a descriptor set.
func Read(path string) (Survey, error) {
	data, err := document.ReadFile(path, openapi.MaxBytes)
	if err != nil {
		return Survey{}, err
	}
	s := &service{Options: Options{Secrets: secret.New()}, API: API{Idempotency: &Idempotency{}}, base: &url.URL{}}
	doc, err := openapi.Parse(data)
	if err == nil {
		all, faults := s.operationsOf(doc)
		return Survey{Operations: all, Faults: faults, Server: doc.Server()}, nil
	}
	if methods, notSet := rpc.ReadSet(data); notSet == nil {
		return Survey{Operations: s.methodsOf(methods, nil), GRPC: true}, nil
	}
	return Survey{}, fmt.Errorf("%s is neither an OpenAPI document nor a descriptor set: %w", path, err)
}
