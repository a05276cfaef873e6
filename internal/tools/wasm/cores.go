package wasm

import (
	"context"
	"runtime"
	"slices"

	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"

	"github.com/toolsidecar/toolsidecar/internal/tools/wasm/binary"
)

// refuelListener makes guests that compute for long take turns on all cores but one, which is the sidecar's.
var refuelListener = experimental.FunctionListenerFactoryFunc(func(f api.FunctionDefinition) experimental.FunctionListener {
	if !slices.Contains(f.ExportNames(), binary.RefuelExport) {
		return nil
	}
	return experimental.FunctionListenerFunc(func(ctx context.Context, _ api.Module, _ api.FunctionDefinition, _ []uint64, _ experimental.StackIterator) {
		ctx.Value(instanceKey{}).(*instance).awaitCore()
	})
})

// awaitCore goes to the back of the queue. A call that ends on its first fuel never stands in it.
func (in *instance) awaitCore() {
	in.leaveCore()
	runtime.Gosched()
	select {
	case in.tool.manager.cores <- struct{}{}:
		in.onCore = true
	case <-in.ctx.Done():
	}
}

// leaveCore comes before anything that waits.
func (in *instance) leaveCore() {
	if in.onCore {
		in.onCore = false
		<-in.tool.manager.cores
	}
}
