package openapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"
)

const (
	// maxYAMLBytes is lower than MaxBytes, since YAML is parsed whole.
	maxYAMLBytes = 16 << 20
	maxYAMLDepth = 500
)

// yamlToJSON keeps the digits of numbers and the order of keys, and takes a date for text.
func yamlToJSON(data []byte) ([]byte, error) {
	if len(data) > maxYAMLBytes {
		return nil, fmt.Errorf("it is YAML of over %d MiB; convert it to JSON", maxYAMLBytes>>20)
	}
	var doc yaml.Node
	if err := yaml.Unmarshal(data, &doc); err != nil {
		return nil, err
	}
	if len(doc.Content) == 0 {
		return nil, errors.New("it is empty")
	}
	// Aliases can multiply both the text and the work.
	c := converter{room: min(1<<20+20*len(data), MaxBytes)}
	if c.value(doc.Content[0], 0); c.room < len(c.out) {
		return nil, errors.New("its aliases make it too large or too deep")
	}
	return c.out, nil
}

type converter struct {
	out  []byte
	room int
}

// enter gives the node that n is or stands for, or nil once a limit is passed.
func (c *converter) enter(n *yaml.Node, depth int) *yaml.Node {
	if c.room--; depth > maxYAMLDepth {
		c.room = -1
	}
	switch {
	case c.room < len(c.out):
		return nil
	case n.Kind == yaml.AliasNode:
		return n.Alias
	}
	return n
}

func (c *converter) value(n *yaml.Node, depth int) {
	switch n = c.enter(n, depth); {
	case n == nil:
	case n.Kind == yaml.MappingNode:
		c.out = append(c.out, '{')
		c.members(n, depth)
		c.out = append(c.out, '}')
	case n.Kind == yaml.SequenceNode:
		c.out = append(c.out, '[')
		for _, item := range n.Content {
			c.comma()
			c.value(item, depth+1)
		}
		c.out = append(c.out, ']')
	default:
		c.scalar(n)
	}
}

func (c *converter) comma() {
	if last := c.out[len(c.out)-1]; last != '{' && last != '[' {
		c.out = append(c.out, ',')
	}
}

// members writes those of merge keys last, since the first of a name counts.
func (c *converter) members(n *yaml.Node, depth int) {
	if n = c.enter(n, depth); n == nil {
		return
	}
	var merged []*yaml.Node
	if n.Kind == yaml.SequenceNode {
		merged = n.Content
	} else {
		for entry := range slices.Chunk(n.Content, 2) {
			if entry[0].ShortTag() == "!!merge" {
				merged = append(merged, entry[1])
				continue
			}
			c.comma()
			c.out, _ = jsontext.AppendQuote(c.out, entry[0].Value) // Invalid UTF-8 is mended.
			c.out = append(c.out, ':')
			c.value(entry[1], depth+1)
		}
	}
	for _, other := range merged {
		c.members(other, depth+1)
	}
}

func (c *converter) scalar(n *yaml.Node) {
	tag, written := n.ShortTag(), jsontext.Value(n.Value)
	if (tag == "!!int" || tag == "!!float") && written.Kind() == '0' && written.IsValid() {
		c.out = append(c.out, written...)
		return
	}
	var value any
	if slices.Contains([]string{"!!int", "!!float", "!!bool", "!!null"}, tag) && n.Decode(&value) == nil {
		if encoded, err := json.Marshal(value); err == nil {
			c.out = append(c.out, encoded...)
			return
		}
	}
	c.out, _ = jsontext.AppendQuote(c.out, n.Value) // Invalid UTF-8 is mended.
}
