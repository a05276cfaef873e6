package wasm

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/sys"

	"github.com/toolsidecar/toolsidecar/internal/guard/secret"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
	"github.com/toolsidecar/toolsidecar/internal/tools/wasm/binary"
)

const (
	// maxEvidence bounds what a tool printed or was refused, which is kept to explain a failure.
	maxEvidence = 2 << 10
	maxFrames   = 8
)

// An instance is one run of a tool. It lives on one goroutine.
type instance struct {
	tool *Tool
	ctx  context.Context
	// call is nil, and granted empty, when the tool is only described.
	call    *tool.Call
	granted Capabilities
	// approved is set in a trial, and withheld once that has refused something.
	approved *Capabilities
	withheld bool
	// secrets are the operator's and those of the call's session.
	secrets *secret.Set

	module  api.Module
	realloc api.Function
	memory  memory
	born    time.Time
	// parent is the WASM tool that waits for this one, and onCore says that this one has one of the manager's cores.
	parent *instance
	onCore bool
	// depth counts the WASM tools that are waiting for this one, and reentered says that the host is
	// inside the guest's allocator.
	depth     int
	reentered bool

	logs, requests, invocations int
	printed                     []byte
	// acted says that the tool has done something that may have had an effect, and unanswered that
	// the outcome of such a thing is unknown.
	acted, unanswered bool
}

type instanceKey struct{}

// A hostFunction takes its arguments from the stack, and leaves its result there. It panics with a
// guestError to end the call.
type hostFunction func(in *instance, stack []uint64)

// Call implements api.GoModuleFunction.
func (f hostFunction) Call(ctx context.Context, _ api.Module, stack []uint64) {
	f(ctx.Value(instanceKey{}).(*instance), stack)
}

// A guestError is a tool's breach of the ABI or of a limit.
type guestError string

func (f guestError) Error() string { return string(f) }

// ended carries the error of a call into the guest out through the host's own code.
type ended struct{ error }

func (e ended) Unwrap() error { return e.error }

// run makes the instance, lets work use it, and throws it away.
func (in *instance) run(work func()) (err error) {
	m := in.tool.manager
	in.ctx, in.born = context.WithValue(in.ctx, instanceKey{}, in), time.Now()
	in.memory.limit = uint64(m.Settings.MemoryMiB) << 20
	in.memory.in = in
	if err := in.memory.reserve(); err != nil {
		return err
	}
	defer in.memory.release()
	defer in.leaveCore()
	// WASI preview 1 gets clocks and randomness, and no file, socket, argument or variable.
	config := wazero.NewModuleConfig().WithName("").WithStartFunctions().
		WithStdout(in).WithStderr(in).WithRandSource(randomness{in.ctx}).WithSysNanotime().
		WithNanosleep(func(ns int64) { in.sleep(time.Duration(ns)) }).
		WithWalltime(func() (int64, int32) { now := m.Now(); return now.Unix(), int32(now.Nanosecond()) }, 1000)
	if !in.memory.pay(uint64(in.tool.compiled.ExportedMemories()["memory"].Min()) << 16) {
		return in.explain(errMemory)
	}
	in.module, err = in.tool.runtime.InstantiateModule(experimental.WithMemoryAllocator(in.ctx, &in.memory), in.tool.compiled, config)
	if err != nil {
		return err
	}
	defer in.module.Close(in.ctx)
	stop := in.module.ExportedGlobal(binary.StopExport).(api.MutableGlobal)
	defer context.AfterFunc(in.ctx, func() { stop.Set(binary.Stop) })()
	defer func() {
		switch p := recover().(type) {
		case nil:
		case guestError:
			err = p
		case ended:
			err = in.explain(p.error)
		default:
			panic(p)
		}
	}()
	for _, name := range in.tool.initializers {
		in.export(name)
	}
	work()
	return nil
}

// explain words why the guest stopped.
func (in *instance) explain(err error) error {
	if fault, ok := errors.AsType[guestError](err); ok {
		return fault
	}
	exit, exited := errors.AsType[*sys.ExitError](err)
	switch {
	case in.ctx.Err() != nil:
		return fmt.Errorf("it was stopped after %v", time.Since(in.born).Round(time.Millisecond))
	case in.memory.crowded:
		return fmt.Errorf("%w that WASM calls have together, %d MiB (wasm.total_memory_mib)", errMemory, in.tool.manager.Settings.TotalMemoryMiB)
	case in.memory.refused:
		return fmt.Errorf("%w of %d MiB (wasm.memory_mib)", errMemory, in.memory.limit>>20)
	case exited:
		return fmt.Errorf("it exited with the status %d instead of answering", exit.ExitCode())
	}
	lines := strings.Split(strings.TrimPrefix(err.Error(), "wasm error: "), "\n")
	return fmt.Errorf("it trapped: %s", text.Clip(strings.Join(lines[:min(len(lines), 2+maxFrames)], "\n"), maxEvidence))
}

var errMemory = errors.New("it needed more memory than the limit")

func (in *instance) export(name string, args ...uint64) uint64 {
	return in.enter(in.module.ExportedFunction(name), args...)
}

func (in *instance) enter(f api.Function, args ...uint64) uint64 {
	results, err := f.Call(in.ctx, args...)
	if err != nil {
		panic(ended{err})
	}
	if len(results) == 0 {
		return 0
	}
	return results[0]
}

// view is a window on the guest's memory, good until the guest next runs.
func (in *instance) view(address, size uint64) []byte {
	data, ok := in.module.Memory().Read(uint32(address), uint32(size))
	if !ok {
		panic(guestError(fmt.Sprintf("it gave a bad pointer: %d bytes at %#x are outside its memory", uint32(size), uint32(address))))
	}
	return data
}

func (in *instance) text(address, size uint64) string { return string(in.view(address, size)) }

// word reads the 32 bits at an offset from an address.
func (in *instance) word(address, offset uint64) uint64 {
	b := in.view(address, offset+4)[offset:]
	return uint64(b[0]) | uint64(b[1])<<8 | uint64(b[2])<<16 | uint64(b[3])<<24
}

// textAt reads the string whose address and length stand at address.
func (in *instance) textAt(address, limit uint64, what string) string {
	data := in.view(in.word(address, 0), in.word(address, 4))
	if uint64(len(data)) > limit {
		panic(guestError(fmt.Sprintf("%s has %d bytes, and the limit is %d KiB", what, len(data), limit>>10)))
	}
	return text.Valid(string(data))
}

// put writes 32-bit words at an address.
func (in *instance) put(address uint64, words ...uint64) {
	to := in.view(address, uint64(4*len(words)))[:0]
	for _, w := range words {
		to = append(to, byte(w), byte(w>>8), byte(w>>16), byte(w>>24))
	}
}

// alloc has the guest set memory aside.
func (in *instance) alloc(align, size uint64) uint64 {
	if in.reentered {
		panic(guestError("its cabi_realloc called the host"))
	}
	if in.realloc == nil {
		in.realloc = in.module.ExportedFunction("cabi_realloc")
	}
	in.reentered = true
	address := in.enter(in.realloc, 0, 0, align, size)
	in.reentered = false
	return address
}

// give copies bytes to the guest, whose they then are.
func (in *instance) give(data string) (address, size uint64) {
	size = uint64(len(data))
	address = in.alloc(1, size)
	copy(in.view(address, size), data)
	return address, size
}

// answer writes a variant whose case holds a string.
func (in *instance) answer(at, variant uint64, s string) {
	address, size := in.give(text.Valid(s))
	in.put(at, variant, address, size)
}

func (in *instance) sleep(d time.Duration) {
	in.leaveCore()
	select {
	case <-time.After(d):
	case <-in.ctx.Done():
	}
}

// Write takes standard output and standard error, and keeps the start of them.
func (in *instance) Write(p []byte) (int, error) {
	in.printed = append(in.printed, p[:min(len(p), maxEvidence-len(in.printed))]...)
	return len(p), nil
}

// evidence is what may explain a failure, ready to be added to its message.
func (in *instance) evidence() string {
	if len(in.printed) == 0 {
		return ""
	}
	return "\nBefore that:\n" + strings.TrimSpace(text.Valid(string(in.printed)))
}

// randomness dries up when the call ends.
type randomness struct{ ctx context.Context }

func (r randomness) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return rand.Read(p[:min(len(p), 1<<20)])
}
