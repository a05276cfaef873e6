package policytest

import (
	"encoding/json"

	"go.yaml.in/yaml/v3"
)

// Value is any YAML value. Its numbers keep every digit, as those of a real call do.
type Value struct{ decoded any }

// UnmarshalYAML implements yaml.Unmarshaler.
func (v *Value) UnmarshalYAML(n *yaml.Node) error {
	var err error
	switch {
	case n.Kind == yaml.MappingNode:
		var object map[string]*Value
		err = n.Decode(&object)
		v.decoded = object
	case n.Kind == yaml.SequenceNode:
		var list []*Value
		err = n.Decode(&list)
		v.decoded = list
	case n.ShortTag() == "!!float" && json.Valid([]byte(n.Value)):
		v.decoded = json.Number(n.Value)
	default:
		err = n.Decode(&v.decoded)
	}
	return err
}

// MarshalJSON implements json.Marshaler.
func (v *Value) MarshalJSON() ([]byte, error) { return json.Marshal(v.decoded) }
