package tool

// Aliases are the other ways in which models are known to call a tool.
type Aliases struct {
	// KeyAliases maps a top-level key to the parameter that means the same.
	KeyAliases map[string]string
	// Advice maps a key that no parameter matches in meaning to what its refusal says.
	Advice map[string]string
	// Argv is a parameter that holds a command line, and may be sent as a list of words.
	Argv string
	// RawText is the parameter that a call which is bare text is meant for. Such text starts with one of RawStarts.
	RawText   string
	RawStarts []string
}

// An Aliased tool knows the spellings that models bring from other agents.
type Aliased interface{ Aliases() Aliases }
