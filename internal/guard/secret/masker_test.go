package secret_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	st "github.com/toolsidecar/toolsidecar/internal/testing/sidecartest"
)

func masker(literals ...string) *secret.Masker {
	s := secret.New().Masker()
	s.Add(literals...)
	return s
}

func TestChildAddsToItsParentAndInheritsNothing(t *testing.T) {
	parent := masker("parent-password")
	first, second := parent.Child(), parent.Child()
	first.Add("child-password")
	const both = "parent-password child-password"
	st.Equal(t, "the parent", parent.Redact(both), "[REDACTED] [REDACTED]")
	st.Equal(t, "the child", first.Redact(both), "parent-password [REDACTED]")
	st.Equal(t, "its sibling", second.Redact(both), both)
}

func TestLogsTakeTheMaskerOfTheirContext(t *testing.T) {
	var out bytes.Buffer
	log := slog.New(secret.New().Handler(slog.NewTextHandler(&out, nil)))
	log.InfoContext(masker("hunter2222").ForLogs(t.Context()), "got hunter2222", "error", errors.New("hunter2222"))
	st.Equal(t, "masks in "+out.String(), strings.Count(out.String(), secret.Mask), 2)
}

func TestFieldsAreClassifiedByNameAndPlace(t *testing.T) {
	long := strings.Repeat("k", 20)
	for field, want := range map[secret.Field]secret.Likelihood{
		{Name: "X-Api-Key"}:                           secret.Certain,
		{Name: "value", InAuth: true}:                 secret.Certain,
		{Name: "value"}:                               secret.Unlikely,
		{Name: "token"}:                               secret.Likely,
		{Name: "next_page_token"}:                     secret.Unlikely,
		{Name: "key", Value: long, InQuery: true}:     secret.Likely,
		{Name: "key", Value: long[1:], InQuery: true}: secret.Unlikely,
		{Name: "key", Value: long}:                    secret.Unlikely,
	} {
		st.Equal(t, fmt.Sprint(field), secret.Classify(field), want)
	}
}

// plant puts the text into every string of a message, however deep.
func plant(m protoreflect.Message, text string) {
	value := func(field protoreflect.FieldDescriptor, empty protoreflect.Value) protoreflect.Value {
		switch field.Kind() {
		case protoreflect.StringKind:
			return protoreflect.ValueOfString(text)
		case protoreflect.BytesKind:
			return protoreflect.ValueOfBytes([]byte(text))
		case protoreflect.MessageKind:
			plant(empty.Message(), text)
		default:
		}
		return empty
	}
	for i := range m.Descriptor().Fields().Len() {
		switch field := m.Descriptor().Fields().Get(i); {
		case field.IsMap():
			entries := m.Mutable(field).Map()
			entries.Set(protoreflect.ValueOfString(text).MapKey(), value(field.MapValue(), entries.NewValue()))
		case field.IsList():
			list := m.Mutable(field).List()
			list.Append(value(field, list.NewElement()))
		default:
			m.Set(field, value(field, m.NewField(field)))
		}
	}
}

func TestSecretPlantedInEveryFieldRemainsOnlyInIdentifiers(t *testing.T) {
	const planted = "planted-secret-value"
	for _, message := range []proto.Message{&pb.Call{}, &pb.Escalation{}, &pb.Grant{}} {
		plant(message.ProtoReflect(), planted)
		shown := prototext.Format(secret.Message(secret.New(planted).Masker(), message).Value())
		st.Equal(t, "something is masked", strings.Contains(shown, secret.Mask), true)
		for line := range strings.Lines(shown) {
			name, _, _ := strings.Cut(strings.TrimSpace(line), ":")
			identifiers := []string{"id", "execution_id", "parent_execution_id", "escalation_id", "grant_id", "replaces", "approver", "effect_id", "session_id", "principal", "idempotency_key", "tool"}
			if strings.Contains(line, planted) && !slices.Contains(identifiers, name) {
				t.Errorf("%T keeps %s", message, line)
			}
		}
	}
}
