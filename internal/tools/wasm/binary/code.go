package binary

import (
	"errors"
	"fmt"
)

// The instructions that the rewriting looks for or writes.
const (
	opUnreachable = 0x00
	opBlock       = 0x02
	opLoop        = 0x03
	opIf          = 0x04
	opEnd         = 0x0b
	opBrTable     = 0x0e
	opCall        = 0x10
	opDrop        = 0x1a
	opSelectTyped = 0x1c
	opGlobalGet   = 0x23
	opGlobalSet   = 0x24
	opMemoryGrow  = 0x40
	opConst       = 0x41
	opLessOrEqual = 0x4c
	opSubtract    = 0x6b
	opShiftRight  = 0x76
	opMisc        = 0xfc
	opVector      = 0xfd

	typeNone = 0x40
	typeI32  = 0x7f
)

var errFeature = errors.New("it uses a feature beyond WebAssembly 2.0, such as threads, exceptions, tail calls or GC")

func (r *reader) valueType() {
	if t := r.byte(); (t < 0x7b || t > typeI32) && t != 0x70 && t != 0x6f {
		r.fail(errFeature)
	}
}

// instruction passes one instruction. bulk says that it takes time in proportion to its last operand.
// globals is how many the module itself has: those after them are not its to touch.
func (r *reader) instruction(globals uint64) (op byte, bulk bool) {
	switch op = r.byte(); {
	case op <= 0x01, op == 0x05, op == opEnd, op == 0x0f, op == opDrop, op == 0x1b, op >= 0x45 && op <= 0xc4, op == 0xd1:
	case op == opBlock, op == opLoop, op == opIf:
		if len(r.data) > 0 && r.data[0] > typeNone && r.data[0] < 0x80 {
			r.valueType()
		} else {
			r.number()
		}
	case op == opGlobalGet, op == opGlobalSet:
		if index := r.number(); index >= globals {
			r.fail(fmt.Errorf("it uses the global %d, which it does not have", index))
		}
	case op == 0x0c, op == 0x0d, op == opCall, op >= 0x20 && op <= 0x26, op >= 0x3f && op <= 0x42, op == 0xd2:
		r.skipNumbers(1)
	case op == 0x11, op >= 0x28 && op <= 0x3e:
		r.skipNumbers(2)
	case op == opBrTable:
		r.skipNumbers(r.count() + 1)
	case op == opSelectTyped:
		r.each(r.valueType)
	case op == 0xd0:
		r.valueType()
	case op == 0x43:
		r.take(4)
	case op == 0x44:
		r.take(8)
	case op == opMisc:
		return op, r.miscInstruction()
	case op == opVector:
		r.vectorInstruction()
	default:
		r.fail(errFeature)
	}
	return op, false
}

func (r *reader) miscInstruction() (bulk bool) {
	switch op := r.byte(); op {
	case 0, 1, 2, 3, 4, 5, 6, 7: // saturating conversions
	case 8, 10, 12, 14: // init and copy
		r.skipNumbers(2)
		return true
	case 11, 17: // fill
		r.skipNumbers(1)
		return true
	case 9, 13, 15, 16: // drop, grow and size
		r.skipNumbers(1)
	default:
		r.fail(errFeature)
	}
	return false
}

func (r *reader) vectorInstruction() {
	switch op := r.byte(); {
	case op >= 0x80:
		// Only the shortest encoding, so that the runtime cannot read the same bytes as other instructions.
		if r.byte() != 1 {
			r.fail(errFeature)
		}
	case op <= 11, op == 92, op == 93: // loads and stores
		r.skipNumbers(2)
	case op == 12, op == 13: // a constant, or a shuffle
		r.take(16)
	case op >= 21 && op <= 34: // a lane
		r.take(1)
	case op >= 84 && op <= 91: // a lane's load or store
		r.skipNumbers(2)
		r.take(1)
	}
}

// constant passes an initializer.
func (r *reader) constant(globals uint64) {
	for r.err == nil {
		if op, _ := r.instruction(globals); op == opEnd {
			return
		}
	}
}
