package binary

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// The exports that Confine adds.
const (
	// StopExport is a global. Once it is set to Stop, the running code traps.
	StopExport = "toolsidecar:stop"
	Stop       = 1<<31 - 1
	// RefuelExport is the function that the code calls when its fuel is spent. The host must listen to it.
	RefuelExport = "toolsidecar:refuel"
	// StartExport is the module's start function, if it had one. It no longer runs by itself.
	StartExport = "toolsidecar:start"
)

const (
	maxTables       = 8
	maxTableEntries = 1 << 20
	maxLocals       = 50_000
	maxAllLocals    = 10_000_000
	// fuel is about how many instructions run between two visits to the Go scheduler.
	fuel = 1 << 20
)

const (
	customSection = iota
	typeSection
	importSection
	functionSection
	tableSection
	memorySection
	globalSection
	exportSection
	startSection
	elementSection
	codeSection
	dataSection
	dataCountSection
)

var sectionOrder = []byte{
	typeSection, importSection, functionSection, tableSection, memorySection, globalSection, exportSection,
	elementSection, dataCountSection, codeSection, dataSection, customSection,
}

type module struct {
	sections                  [dataCountSection + 1][]byte
	types, functions, globals uint64
	locals                    uint64
}

// Confine rewrites a core module to do the same, within bounds.
//
// Compiled WebAssembly cannot be preempted, so code that runs on would stall the garbage collector
// and with it the whole process. Each function, loop and bulk operation therefore spends fuel, and
// when that runs out calls RefuelExport, which visits the Go runtime and looks at StopExport. Tables get a maximum size.
// Whatever is added comes last in its index space, so nothing is renumbered.
func Confine(core []byte) ([]byte, error) {
	if !bytes.HasPrefix(core, []byte(moduleHeader)) {
		return nil, errCut
	}
	var m module
	if err := sections(core, m.keep); err != nil {
		return nil, err
	}
	for _, step := range []struct {
		id   byte
		read func(*reader)
	}{
		{typeSection, m.readTypes}, {importSection, m.readImports}, {functionSection, m.readFunctions},
		{memorySection, m.readMemories}, {globalSection, m.readGlobals}, {exportSection, m.readExports},
		{elementSection, m.readElements}, {dataSection, m.readData}, {tableSection, m.capTables}, {codeSection, m.meter},
	} {
		if m.sections[step.id] == nil {
			m.sections[step.id] = []byte{0} // An empty vector.
		}
		r := &reader{data: m.sections[step.id]}
		if step.read(r); len(r.data) > 0 {
			r.fail(errCut)
		}
		if r.err != nil {
			return nil, r.err
		}
	}
	m.addRefuel()
	if start := m.sections[startSection]; start != nil {
		r := &reader{data: start}
		m.add(exportSection, export(StartExport, 0, r.number()))
	}
	out := []byte(moduleHeader)
	for _, id := range sectionOrder {
		if m.sections[id] != nil {
			out = appendSized(append(out, id), m.sections[id])
		}
	}
	return out, nil
}

func (m *module) keep(id byte, content []byte) error {
	switch {
	case id == customSection:
		if names := functionNames(content); names != nil {
			m.sections[id] = names
		}
	case int(id) >= len(m.sections):
		return errFeature
	case m.sections[id] != nil:
		return errCut
	default:
		m.sections[id] = content
	}
	return nil
}

// functionNames cuts a custom section down to the names that a trap's stack trace shows, or to nil.
func functionNames(section []byte) []byte {
	r := &reader{data: section}
	if string(r.sized()) != "name" {
		return nil
	}
	for len(r.data) > 0 {
		if id, content := r.byte(), r.sized(); id == 1 {
			names := &reader{data: content}
			if names.each(func() { names.number(); names.sized() }); names.err == nil && len(names.data) == 0 {
				return appendSized([]byte("\x04name\x01"), content)
			}
		}
	}
	return nil
}

func (m *module) readTypes(r *reader) {
	m.types = r.each(func() {
		if r.byte() != 0x60 {
			r.fail(errFeature)
		}
		r.each(r.valueType)
		r.each(r.valueType)
	})
}

func (m *module) readImports(r *reader) {
	m.functions = r.each(func() {
		if from, name := r.sized(), r.sized(); r.byte() != 0 {
			r.fail(fmt.Errorf("it imports %.100q from %.100q, and only functions can be imported", name, from))
		}
		r.number()
	})
}

func (m *module) readFunctions(r *reader) { m.functions += r.each(func() { r.number() }) }

func (r *reader) limits() (least, most uint64) {
	switch r.byte() {
	case 0:
		return r.number(), 1<<32 - 1
	case 1:
		return r.number(), r.number()
	}
	r.fail(errFeature)
	return 0, 0
}

func (*module) readMemories(r *reader) {
	if r.each(func() { r.limits() }) != 1 {
		r.fail(errors.New("it does not have exactly one memory"))
	}
}

func (m *module) readGlobals(r *reader) {
	m.globals = r.each(func() {
		r.valueType()
		r.byte()
		r.constant(0)
	})
}

func (m *module) readExports(r *reader) {
	const global = 3
	r.each(func() {
		r.sized()
		if kind, index := r.byte(), r.number(); kind == global && index >= m.globals {
			r.fail(errCut)
		}
	})
}

func (m *module) readElements(r *reader) {
	const passive, indexed, expressions = 1, 2, 4
	r.each(func() {
		flags := r.number()
		if flags&(passive|indexed) == indexed {
			r.number()
		}
		if flags&passive == 0 {
			r.constant(m.globals)
		}
		if flags&(passive|indexed) != 0 {
			if kind := r.byte(); kind != 0 && kind != 0x70 && kind != 0x6f {
				r.fail(errFeature)
			}
		}
		r.each(func() {
			if flags&expressions != 0 {
				r.constant(m.globals)
			} else {
				r.number()
			}
		})
	})
}

func (m *module) readData(r *reader) {
	const passive, indexed = 1, 2
	r.each(func() {
		flags := r.number()
		if flags == indexed {
			r.number()
		}
		if flags != passive {
			r.constant(m.globals)
		}
		r.sized()
	})
}

func (m *module) capTables(r *reader) {
	var tables []byte
	n := r.each(func() {
		start := r.data
		r.valueType()
		tables = append(tables, r.since(start)...)
		least, most := r.limits()
		if least > maxTableEntries {
			r.fail(fmt.Errorf("it has a table of more than the limit of %d entries", maxTableEntries))
		}
		tables = binary.AppendUvarint(binary.AppendUvarint(append(tables, 1), least), min(most, maxTableEntries))
	})
	if n > maxTables {
		r.fail(fmt.Errorf("it has more than the limit of %d tables", maxTables))
	}
	m.sections[tableSection] = append(binary.AppendUvarint(nil, n), tables...)
}

// The added globals, counted from the module's last.
const (
	fuelGlobal = iota
	stopGlobal
	scratchGlobal
)

func (m *module) global(op byte, which uint64) []byte {
	return binary.AppendUvarint([]byte{op}, m.globals+which)
}

// constant pushes a number from 0 up. LEB128 is signed here, so the last byte's top bit must be clear.
func constant(n uint64) []byte {
	code := binary.AppendUvarint([]byte{opConst}, n)
	if last := len(code) - 1; code[last]&0x40 != 0 {
		code[last] |= 0x80
		code = append(code, 0)
	}
	return code
}

// spend takes from the fuel what cost pushes. Comparing with the stop global, not with 0, ends a loop
// of slow host calls at once.
func (m *module) spend(cost []byte) []byte {
	return slices.Concat(
		m.global(opGlobalGet, fuelGlobal), cost, []byte{opSubtract}, m.global(opGlobalSet, fuelGlobal),
		m.global(opGlobalGet, fuelGlobal), m.global(opGlobalGet, stopGlobal),
		binary.AppendUvarint([]byte{opLessOrEqual, opIf, typeNone, opCall}, m.functions), []byte{opEnd})
}

func (m *module) meter(r *reader) {
	// The length is on top of the stack, and stays there.
	spendLength := slices.Concat(m.global(opGlobalSet, scratchGlobal), m.global(opGlobalGet, scratchGlobal),
		m.spend(slices.Concat(m.global(opGlobalGet, scratchGlobal), constant(4), []byte{opShiftRight})))
	var bodies, body []byte
	n := r.each(func() {
		code := &reader{data: r.sized()}
		start, locals := code.data, uint64(0)
		code.each(func() {
			locals += code.number()
			code.valueType()
		})
		if m.locals += locals; locals > maxLocals || m.locals > maxAllLocals {
			code.fail(fmt.Errorf("it has more than the limit of %d locals in a function, or %d in all", maxLocals, maxAllLocals))
		}
		// No path from one check to the next is longer than the function.
		spendTurn := m.spend(constant(1 + uint64(len(start))/16))
		body = append(append(body[:0], code.since(start)...), spendTurn...)
		for len(code.data) > 0 {
			start = code.data
			op, bulk := code.instruction(m.globals)
			if bulk {
				body = append(body, spendLength...)
			}
			if body = append(body, code.since(start)...); op == opLoop {
				body = append(body, spendTurn...)
			}
		}
		if code.err != nil {
			r.fail(code.err)
		}
		bodies = appendSized(bodies, body)
	})
	m.sections[codeSection] = append(binary.AppendUvarint(nil, n), bodies...)
}

// addRefuel adds the function that spend calls. Growing the memory by nothing is done by Go code.
func (m *module) addRefuel() {
	m.add(typeSection, []byte{0x60, 0, 0})
	m.add(functionSection, binary.AppendUvarint(nil, m.types))
	m.add(codeSection, appendSized(nil, slices.Concat(
		[]byte{0},
		m.global(opGlobalGet, stopGlobal), []byte{opIf, typeNone, opUnreachable, opEnd},
		constant(fuel), m.global(opGlobalSet, fuelGlobal), []byte{opEnd})))
	for _, value := range []uint64{fuelGlobal: fuel, stopGlobal: 0, scratchGlobal: 0} {
		m.add(globalSection, slices.Concat([]byte{typeI32, 1}, constant(value), []byte{opEnd}))
	}
	m.add(exportSection, export(RefuelExport, 0, m.functions))
	m.add(exportSection, export(StopExport, 3, m.globals+stopGlobal))
}

func export(name string, kind byte, index uint64) []byte {
	return binary.AppendUvarint(append(appendSized(nil, []byte(name)), kind), index)
}

// add appends an item to a section that is a vector.
func (m *module) add(id byte, item []byte) {
	r := &reader{data: m.sections[id]}
	count := binary.AppendUvarint(nil, r.number()+1)
	m.sections[id] = slices.Concat(count, r.data, item)
}
