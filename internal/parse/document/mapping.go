package document

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

// A Translator is a struct that other programs spell in their own ways.
type Translator interface {
	// Translate rewrites the struct's keys and values into its own spelling, before they are read.
	Translate(m *Mapping)
}

// A Mapping is the keys and values of one struct in a file. Changing it leaves the file's nodes as
// they are, since an alias may use them again.
type Mapping struct {
	pairs []pair
	// ignored holds the keys that get a warning as another program's.
	ignored []*yaml.Node
	// at stands in for the position of a key that the file does not have.
	at *yaml.Node
}

func (m *Mapping) index(key string) int {
	return slices.IndexFunc(m.pairs, func(p pair) bool { return p.key.Value == key })
}

// IsJSON reports whether the keys are written as in JSON.
func (m *Mapping) IsJSON() bool {
	return len(m.pairs) > 0 && m.pairs[0].key.Style == yaml.DoubleQuotedStyle
}

// Get returns the value of a key, or nil.
func (m *Mapping) Get(key string) *yaml.Node {
	if i := m.index(key); i >= 0 {
		return m.pairs[i].value
	}
	return nil
}

// Take is Get, and removes the key.
func (m *Mapping) Take(key string) *yaml.Node {
	value := m.Get(key)
	m.pairs = slices.DeleteFunc(m.pairs, func(p pair) bool { return p.key.Value == key })
	return value
}

// Set adds a key, or replaces its value.
func (m *Mapping) Set(key string, value *yaml.Node) {
	m.Take(key)
	name := Text(key)
	name.Line, name.Column = m.at.Line, m.at.Column
	m.pairs = append(m.pairs, pair{name, value})
}

// Rename renames a key that is there. If both are there, that is reported as a mistake.
func (m *Mapping) Rename(from, to string) {
	if i := m.index(from); i >= 0 {
		key := *m.pairs[i].key
		key.Value = to
		m.pairs[i].key = &key
	}
}

// Ignore removes a key that is there, with a warning that it is another program's.
func (m *Mapping) Ignore(key string) {
	if i := m.index(key); i >= 0 {
		m.ignored = append(m.ignored, m.pairs[i].key)
		m.Take(key)
	}
}

// IgnoreUnder is Ignore for those keys under a key that pick chooses.
func (m *Mapping) IgnoreUnder(key string, pick func(key string, value *yaml.Node) bool) {
	m.ignored = append(m.ignored, m.TakeUnder(key, pick)...)
}

// TakeUnder removes those keys under a key that pick chooses, and returns them.
func (m *Mapping) TakeUnder(key string, pick func(key string, value *yaml.Node) bool) (taken []*yaml.Node) {
	all := m.Get(key)
	if all == nil || all.Kind != yaml.MappingNode {
		return nil
	}
	kept := *all
	kept.Content = nil
	for entry := range slices.Chunk(all.Content, 2) {
		if pick(entry[0].Value, entry[1]) {
			taken = append(taken, entry[0])
		} else {
			kept.Content = append(kept.Content, entry...)
		}
	}
	m.pairs[m.index(key)].value = &kept
	return taken
}

// Text makes a string.
func Text(s string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: s} }

// List makes a list.
func List(items ...*yaml.Node) *yaml.Node { return &yaml.Node{Kind: yaml.SequenceNode, Content: items} }

// translate applies a Translator to its pairs.
func (d *decoder) translate(t Translator, n *yaml.Node, pairs []pair, path string) []pair {
	m := &Mapping{pairs: pairs, at: n}
	t.Translate(m)
	for _, key := range m.ignored {
		d.foreign(key, path)
	}
	seen := map[string]bool{}
	for _, p := range m.pairs {
		if seen[p.key.Value] {
			d.fail(p.key, path, "%q is given twice, under two of its names; keep one", p.key.Value)
		}
		seen[p.key.Value] = true
	}
	return m.pairs
}
