package document

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tailscale/hujson"
	"go.yaml.in/yaml/v3"
)

func namedJSON(name string) bool {
	return slices.Contains([]string{".json", ".jsonc"}, strings.ToLower(filepath.Ext(name)))
}

// parseJSON reads JSON with comments and trailing commas into YAML's tree, keeping positions.
func parseJSON(data []byte) (*yaml.Node, error) {
	if tooDeep(data) {
		return nil, errors.New("the file is nested too deeply")
	}
	// The parser wants a last comment to end in a line feed.
	data = append(slices.Clip(data), '\n')
	v, err := hujson.Parse(data)
	if err != nil {
		return nil, errors.New(strings.TrimPrefix(err.Error(), "hujson: "))
	}
	c := cursor{data: data, line: 1, column: 1}
	return c.node(v), nil
}

// tooDeep is a rough guard for the parser's stack: it counts brackets in strings too.
func tooDeep(data []byte) bool {
	depth := 0
	for _, b := range data {
		switch b {
		case '{', '[':
			if depth++; depth > 10000 {
				return true
			}
		case '}', ']':
			depth--
		}
	}
	return false
}

// cursor turns rising offsets into lines and columns.
type cursor struct {
	data                 []byte
	offset, line, column int
}

func (c *cursor) node(v hujson.Value) *yaml.Node {
	for ; c.offset < v.StartOffset; c.offset++ {
		if b := c.data[c.offset]; b == '\n' {
			c.line, c.column = c.line+1, 1
		} else if utf8.RuneStart(b) {
			c.column++
		}
	}
	n := &yaml.Node{Line: c.line, Column: c.column}
	switch v := v.Value.(type) {
	case *hujson.Object:
		n.Kind = yaml.MappingNode
		for _, m := range v.Members {
			n.Content = append(n.Content, c.node(m.Name), c.node(m.Value))
		}
	case *hujson.Array:
		n.Kind = yaml.SequenceNode
		for _, e := range v.Elements {
			n.Content = append(n.Content, c.node(e))
		}
	case hujson.Literal:
		n.Kind, n.Value = yaml.ScalarNode, v.String()
		if v.Kind() == '"' {
			n.Tag, n.Style = "!!str", yaml.DoubleQuotedStyle
		}
	}
	return n
}
