package output

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// maxShapeBytes bounds a shape, which has to show only enough to write a query.
const maxShapeBytes = 8 << 10

// A detail says how much of a value a shape keeps.
type detail struct{ depth, items, keys, stringBytes int }

// details go from the most to the least.
var details = []detail{{8, 3, 100, 1000}, {6, 3, 60, 200}, {5, 2, 40, 80}, {4, 1, 30, 60}, {3, 1, 20, 40}, {2, 1, 20, 40}, {1, 1, 20, 20}, {1, 1, 4, 20}}

// Shape gives a text that is JSON as smaller JSON with the same structure, in at most limit bytes.
// A string that starts with "…", or ends with "… (N bytes)", stands for what is left out.
func Shape(words string, limit int) (shape string, ok bool) {
	before, document, after, ok := splitJSON(words)
	if !ok {
		return "", false
	}
	decoder := jsontext.NewDecoder(strings.NewReader(document), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	budget := 200_000
	root, err := outline(decoder, details[0].depth, &budget)
	if err != nil {
		return "", false
	}
	room := min(limit, maxShapeBytes) - len(before) - len(after)
	for _, d := range details {
		var out bytes.Buffer
		root.write(&out, d, d.depth)
		if out.Len() <= room {
			return before + out.String() + after, true
		}
	}
	return "", false
}

// A node is as much of a value as the most detailed shape shows.
type node struct {
	kind jsontext.Kind
	// name is its key in an object, and scalar the start of a string or the whole of another scalar.
	name, scalar string
	// size counts the bytes of a string, or the members of an object or array.
	size     int
	children []node
}

// outline reads one value. It keeps at most budget nodes.
func outline(decoder *jsontext.Decoder, depth int, budget *int) (node, error) {
	token, err := decoder.ReadToken()
	if err != nil {
		return node{}, err
	}
	n, most := node{kind: token.Kind()}, details[0].items
	*budget--
	switch n.kind {
	case '{':
		most = details[0].keys
	case '[':
	default:
		whole := token.String()
		n.scalar, n.size = strings.Clone(text.Head(whole, details[0].stringBytes)), len(whole)
		return n, nil
	}
	for ; decoder.PeekKind() != '}' && decoder.PeekKind() != ']'; n.size++ {
		var name string
		if n.kind == '{' {
			key, err := decoder.ReadToken()
			if err != nil {
				return n, err
			}
			name = text.Clip(key.String(), 200)
		}
		if depth == 0 || n.size >= most || *budget <= 0 {
			if err := decoder.SkipValue(); err != nil {
				return n, err
			}
			continue
		}
		child, err := outline(decoder, depth-1, budget)
		if err != nil {
			return n, err
		}
		child.name = name
		n.children = append(n.children, child)
	}
	_, err = decoder.ReadToken()
	return n, err
}

func (n node) write(out *bytes.Buffer, d detail, depth int) {
	quote := func(s string) {
		quoted, _ := jsontext.AppendQuote(nil, s) // Invalid UTF-8 is replaced.
		out.Write(quoted)
	}
	most, closing, rest := d.items, "]", `"… %d more of %d items"`
	switch {
	case n.kind == '{':
		most, closing, rest = d.keys, "}", `"…":"%d more of %d keys"`
	case n.kind == '[':
	case n.size > d.stringBytes && (n.kind == '"' || n.size > len(n.scalar)):
		quote(fmt.Sprintf("%s… (%d bytes)", text.Head(n.scalar, d.stringBytes), n.size))
		return
	case n.kind == '"':
		quote(n.scalar)
		return
	default:
		out.WriteString(n.scalar)
		return
	}
	shown := n.children[:min(len(n.children), most)]
	if depth == 0 {
		shown = nil
	}
	out.WriteByte(byte(n.kind))
	for i, child := range shown {
		if n.kind == '{' {
			quote(child.name)
			out.WriteByte(':')
		}
		child.write(out, d, depth-1)
		if i+1 < n.size {
			out.WriteByte(',')
		}
	}
	if len(shown) < n.size {
		fmt.Fprintf(out, rest, n.size-len(shown), n.size)
	}
	out.WriteString(closing)
}
