package config

import _ "embed" // For the files below.

var (
	// Starter is a short, commented config.
	//
	//go:embed starter.yaml
	Starter []byte

	// Schema is the config's JSON Schema. A test makes it from the settings' types, and `make generate` writes it.
	//
	//go:embed sidecar.schema.json
	Schema []byte
)
