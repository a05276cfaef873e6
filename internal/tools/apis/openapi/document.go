// Package openapi reads the operations of an OpenAPI 3 or Swagger 2 document. It gives each one flat schema, and
// turns arguments that fit it into an HTTP request. It reads no other file, and sends nothing.
package openapi

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// MaxBytes is the size of the largest document.
const MaxBytes = 64 << 20

var methods = []string{"get", "head", "options", "post", "put", "patch", "delete"}

// A Document is not safe for concurrent use. What it returns is, and does not keep it in memory.
type Document struct {
	root    *node
	swagger bool
}

// Parse reads JSON or YAML.
func Parse(data []byte) (*Document, error) {
	if len(data) > MaxBytes {
		return nil, fmt.Errorf("it is over the limit of %d MiB", MaxBytes>>20)
	}
	if !bytes.HasPrefix(data, []byte("{")) { // That spares a large document a copy.
		data = bytes.TrimSpace(text.DecodeBOM(data))
	}
	d := &Document{root: &node{raw: data}}
	jsonErr := d.root.open()
	if jsonErr != nil || d.root.kind() != '{' {
		converted, err := yamlToJSON(data)
		if err != nil {
			return nil, cmp.Or(jsonErr, err)
		}
		d.root = &node{raw: converted}
	}
	d.swagger = strings.HasPrefix(d.root.get("swagger").text(), "2")
	if !d.swagger && !strings.HasPrefix(d.root.get("openapi").text(), "3") {
		return nil, errors.New(`it has neither "openapi: 3.x" nor "swagger: 2.0" at its top`)
	}
	return d, nil
}

// Server is the address that the document suggests, for a person to check. It may be empty or relative.
func (d *Document) Server() string {
	if d.swagger {
		host := d.root.get("host").text()
		if host != "" {
			host = "https://" + host
		}
		return host + d.root.get("basePath").text()
	}
	server := d.root.get("servers", "0")
	address := server.get("url").text()
	for _, name := range server.get("variables").keys() {
		address = strings.ReplaceAll(address, "{"+name+"}", server.get("variables", name, "default").text())
	}
	return address
}

// An Entry is an operation that has only been listed.
type Entry struct {
	// ID is empty if it has no operationId.
	ID, Method, Path string

	item, operation *node
}

// Summary says in a line what the operation does.
func (e Entry) Summary() string {
	line, _, _ := strings.Cut(strings.TrimSpace(cmp.Or(e.operation.get("summary").text(), e.operation.get("description").text())), "\n")
	return line
}

// Entries lists the operations in the document's order. faults names the paths that cannot be read.
func (d *Document) Entries() (entries []Entry, faults []error) {
	paths := d.root.get("paths")
	for _, path := range paths.keys() {
		if strings.HasPrefix(path, "x-") {
			continue
		}
		item, err := d.follow(paths.get(path))
		if err != nil {
			faults = append(faults, fmt.Errorf("%.200s: %w", path, err))
		}
		for _, method := range item.keys() {
			if operation := item.get(method); slices.Contains(methods, method) && operation.kind() == '{' {
				entries = append(entries, Entry{operation.get("operationId").text(), strings.ToUpper(method), path, item, operation})
			}
		}
	}
	return entries, faults
}

// credentials lists the parameters in which the document's security schemes put a key.
func (d *Document) credentials() (all []Place) {
	schemes := cmp.Or(d.root.get("components", "securitySchemes"), d.root.get("securityDefinitions"))
	for _, name := range schemes.keys() {
		if scheme, _ := d.follow(schemes.get(name)); scheme.get("type").text() == "apiKey" { // One that cannot be read names none.
			all = append(all, Place{scheme.get("in").text(), scheme.get("name").text()})
		}
	}
	return all
}
