package wire_test

import (
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/toolsidecar/toolsidecar/gen/toolsidecar/v1"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/wire"
)

// notKept lists the fields that the messages leave out on purpose. Every other must come back.
var notKept = []string{
	"Result.Fault", "Output.Gist", "Output.Changed", "Error.Delivery", "Error.ByService", "Error.Final", "Error.Halted", // They steer the chain.
	"Session.Credentials", "Session.HoldRepeats", "Session.Waits", "Session.Allowed", "Session.Disabled", "Session.Deferred", // They hold for one request.
	"Grant.Definition", "Grant.Behaviour", "Grant.Digest", "Grant.Seen", // The store has columns for them.
}

// A filler gives each field a value of its own, so that two fields that are mixed up differ too.
type filler struct {
	t *testing.T
	n int64
	// only, if not zero, is the number of the one boolean that is set. bools counts them.
	only, bools int
}

func (f *filler) fill(v reflect.Value) {
	f.n++
	switch v.Kind() {
	case reflect.String:
		v.SetString(fmt.Sprint("text", f.n))
	case reflect.Bool:
		f.bools++
		v.SetBool(f.only == 0 || f.only == f.bools)
	case reflect.Int, reflect.Int32, reflect.Int64:
		v.SetInt(f.n)
	case reflect.Uint8:
		v.SetUint('a' + uint64(f.n%26))
	case reflect.Float64:
		v.SetFloat(float64(f.n))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		f.fill(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		f.fill(v.Index(0))
		f.fill(v.Index(1))
	case reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		f.fill(key)
		f.fill(value)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	case reflect.Struct:
		f.fillStruct(v)
	default:
		f.t.Fatalf("a %v cannot be filled; teach fill, or list the field in notKept", v.Type())
	}
}

func (f *filler) fillStruct(v reflect.Value) {
	if v.Type() == reflect.TypeFor[time.Time]() {
		v.Set(reflect.ValueOf(time.Unix(f.n, f.n).UTC()))
		return
	}
	for field, value := range v.Fields() {
		if !slices.Contains(notKept, v.Type().Name()+"."+field.Name) {
			f.fill(value)
		}
	}
}

// lost lists the fields in which two values differ.
func lost(path string, want, got reflect.Value) (paths []string) {
	switch {
	case reflect.DeepEqual(want.Interface(), got.Interface()):
		return nil
	case want.Kind() == reflect.Pointer && !want.IsNil() && !got.IsNil():
		return lost(path, want.Elem(), got.Elem())
	case want.Kind() != reflect.Struct || want.Type() == reflect.TypeFor[time.Time]():
		return []string{path}
	}
	for field, value := range want.Fields() {
		paths = append(paths, lost(path+"."+field.Name, value, got.FieldByIndex(field.Index))...)
	}
	return paths
}

// roundTrip sends full values through their message's bytes, and lists the fields that did not come back.
func roundTrip[V any, M proto.Message](t *testing.T, write func(*V) M, read func(M) *V) []string {
	for only, bools := 0, 0; only <= bools; only++ {
		f, value := &filler{t: t, only: only}, new(V)
		f.fill(reflect.ValueOf(value).Elem())
		bools = f.bools
		message := write(value)
		data, err := proto.Marshal(message)
		if err == nil {
			err = proto.Unmarshal(data, message)
		}
		if err != nil {
			t.Fatal(err)
		}
		if paths := lost("", reflect.ValueOf(value), reflect.ValueOf(read(message))); paths != nil {
			return paths
		}
	}
	return nil
}

func TestEveryStoredFieldComesBack(t *testing.T) {
	for name, paths := range map[string][]string{
		"Result":     roundTrip(t, wire.Result, wire.FromResult),
		"Error":      roundTrip(t, wire.Error, wire.FromError),
		"Escalation": roundTrip(t, wire.Escalation, wire.FromEscalation),
		"Grant":      roundTrip(t, wire.Grant, wire.FromGrant),
	} {
		if paths != nil {
			t.Errorf("a %s loses %v; convert each in both directions, or list it in notKept", name, paths)
		}
	}
}

func TestForgottenFieldIsNoticed(t *testing.T) {
	forgetful := func(e *pb.ToolError) *tool.Error {
		e.Stage = ""
		return wire.FromError(e)
	}
	if got := roundTrip(t, wire.Error, forgetful); !slices.Equal(got, []string{".Stage"}) {
		t.Errorf("the lost fields are %v, want .Stage", got)
	}
}

func TestUnsetDiffersFromEmpty(t *testing.T) {
	retry := func(policy *pb.RetryPolicy) tool.Retry {
		return wire.FromOptions(&pb.ExecuteToolRequest{Retry: policy}).Retry
	}
	for name, c := range map[string]struct{ got, want any }{
		"no session":        {wire.FromSession(nil).ID, tool.DefaultSession},
		"no allowed tools":  {len(wire.FromSession(&pb.Session{}).Allowed), 0},
		"no retry settings": {retry(&pb.RetryPolicy{}), tool.Retry{}},
		"no delay":          {retry(&pb.RetryPolicy{BaseDelay: durationpb.New(0)}), tool.Retry{BaseDelay: new(time.Duration(0))}},
		"no time":           {wire.FromTime(wire.Time(time.Time{})), time.Time{}},
		"no error":          {wire.FromError(wire.Error(nil)), (*tool.Error)(nil)},
		"no escalation":     {wire.FromEscalation(wire.Escalation(nil)), (*tool.Escalation)(nil)},
	} {
		if !reflect.DeepEqual(c.got, c.want) {
			t.Errorf("%s gives %v, want %v", name, c.got, c.want)
		}
	}
}
