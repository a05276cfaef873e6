// Package raw is a gRPC codec that passes bytes on as they are, so that the benchmarks' echo does no work of its own.
package raw

// Codec takes a *[]byte for each message.
type Codec struct{}

// Marshal implements encoding.Codec.
func (Codec) Marshal(message any) ([]byte, error) { return *message.(*[]byte), nil }

// Unmarshal implements encoding.Codec.
func (Codec) Unmarshal(data []byte, message any) error {
	*message.(*[]byte) = data
	return nil
}

// Name implements encoding.Codec.
func (Codec) Name() string { return "raw" }
