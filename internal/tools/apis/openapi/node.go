package openapi

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// lenient reads what generators really write.
var lenient = []jsontext.Options{jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true)}

// A node is a JSON value that is taken apart only when it is looked into, so that a large document costs little
// more than its bytes. A nil node is a value that is not there.
type node struct {
	raw  jsontext.Value
	read bool
	// names is nil for a list.
	names    []string
	children []*node
	byName   map[string]*node
}

func (n *node) kind() jsontext.Kind {
	if n == nil {
		return 0
	}
	return n.raw.Kind()
}

// open finds the members or items. Only the top of a document can fail, since that reads all of it.
func (n *node) open() error {
	kind := n.kind()
	if kind != '{' && kind != '[' || n.read {
		return nil
	}
	n.read, n.byName = true, map[string]*node{}
	dec := jsontext.NewDecoder(bytes.NewBuffer(n.raw), lenient...)
	_, err := dec.ReadToken()
	for err == nil && dec.PeekKind() != '}' && dec.PeekKind() != ']' {
		name := strconv.Itoa(len(n.children))
		if kind == '{' {
			var token jsontext.Token
			if token, err = dec.ReadToken(); err != nil {
				break
			}
			name = token.String()
		}
		var value jsontext.Value
		if value, err = dec.ReadValue(); err != nil || n.byName[name] != nil {
			continue
		}
		end := int(dec.InputOffset())
		child := &node{raw: n.raw[end-len(value) : end]}
		if n.children, n.byName[name] = append(n.children, child), child; kind == '{' {
			n.names = append(n.names, name)
		}
	}
	return err
}

// get follows a path of names or indexes.
func (n *node) get(path ...string) *node {
	for _, name := range path {
		if _ = n.open(); n == nil {
			return nil
		}
		n = n.byName[name]
	}
	return n
}

func (n *node) keys() []string {
	if _ = n.open(); n == nil {
		return nil
	}
	return n.names
}

func (n *node) items() []*node {
	if n.kind() != '[' {
		return nil
	}
	_ = n.open()
	return n.children
}

// text is a string's value, a number's digits, and otherwise empty.
func (n *node) text() (s string) {
	switch n.kind() {
	case '"':
		_ = json.Unmarshal(n.raw, &s) // It was read before.
	case '0':
		s = string(n.raw)
	default:
	}
	return s
}

func (n *node) isTrue() bool { return n.kind() == 't' }

// texts reads a list of strings, or one alone.
func (n *node) texts() (all []string) {
	if n.kind() == '"' {
		return []string{n.text()}
	}
	for _, item := range n.items() {
		all = append(all, item.text())
	}
	return all
}

// maxHops bounds a chain of references.
const maxHops = 64

// target is what a $ref points to.
func (d *Document) target(ref string) (*node, error) {
	pointer, ok := strings.CutPrefix(ref, "#/")
	if !ok {
		return nil, fmt.Errorf("its $ref %.200q leads out of the document, and is not followed; bundle the files into one", ref)
	}
	if unescaped, err := url.PathUnescape(pointer); err == nil {
		pointer = unescaped
	}
	n := d.root
	for step := range strings.SplitSeq(pointer, "/") {
		n = n.get(strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~"))
	}
	if n == nil {
		return nil, fmt.Errorf("its $ref %.200q leads to nothing", ref)
	}
	return n, nil
}

// follow gives the parameter, body or path that n is or refers to.
func (d *Document) follow(n *node) (_ *node, err error) {
	for range maxHops {
		ref := n.get("$ref").text()
		if ref == "" {
			return n, nil
		}
		if n, err = d.target(ref); err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("its $ref %.200q leads in a circle", n.get("$ref").text())
}
