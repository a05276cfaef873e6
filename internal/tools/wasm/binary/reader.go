// Package binary reads WebAssembly files that nobody has vouched for. It takes the tool's core module
// out of a component, and rewrites a module so that it can be stopped and cannot outgrow its limits.
// It checks sizes only; the runtime validates the result.
package binary

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
)

var errCut = errors.New("it is cut off or damaged")

// A reader keeps its first error, after which it is empty and gives zeros.
type reader struct {
	data []byte
	err  error
}

func (r *reader) fail(err error) {
	if r.data = nil; r.err == nil {
		r.err = err
	}
}

func (r *reader) take(n uint64) []byte {
	if n > uint64(len(r.data)) {
		r.fail(errCut)
		return nil
	}
	taken := r.data[:n:n]
	r.data = r.data[n:]
	return taken
}

func (r *reader) byte() byte {
	if b := r.take(1); b != nil {
		return b[0]
	}
	return 0
}

// number reads an unsigned LEB128 number of 32 bits.
func (r *reader) number() uint64 {
	n, size := binary.Uvarint(r.data)
	if size <= 0 || size > 5 || n >= 1<<32 {
		r.fail(errCut)
		return 0
	}
	r.data = r.data[size:]
	return n
}

// skipNumbers passes LEB128 numbers of any kind.
func (r *reader) skipNumbers(n uint64) {
	for ; n > 0 && r.err == nil; n-- {
		for size := 1; r.byte() >= 0x80; size++ {
			if size == 10 {
				r.fail(errCut)
			}
		}
	}
}

// count reads the length of a vector. Each item takes a byte at least, so a length that is a lie
// is caught before the runtime allocates by it.
func (r *reader) count() uint64 {
	n := r.number()
	if n > uint64(len(r.data)) {
		r.fail(errCut)
		return 0
	}
	return n
}

func (r *reader) sized() []byte { return r.take(r.number()) }

// each reads a vector, and returns its length.
func (r *reader) each(item func()) uint64 {
	n := r.count()
	for i := uint64(0); i < n && r.err == nil; i++ {
		item()
	}
	return n
}

// since returns what was read after the reader held start.
func (r *reader) since(start []byte) []byte { return start[:len(start)-len(r.data)] }

func appendSized(to, content []byte) []byte {
	return append(binary.AppendUvarint(to, uint64(len(content))), content...)
}

const (
	moduleHeader    = "\x00asm\x01\x00\x00\x00"
	componentHeader = "\x00asm\x0d\x00\x01\x00"
	// maxNesting is how deep components may lie in components.
	maxNesting = 8
)

// sections yields the sections that follow a file's header.
func sections(file []byte, yield func(id byte, content []byte) error) error {
	for r := (&reader{data: file[len(moduleHeader):]}); len(r.data) > 0; {
		id, content := r.byte(), r.sized()
		if r.err != nil {
			return r.err
		}
		if err := yield(id, content); err != nil {
			return err
		}
	}
	return nil
}

// Core returns the one core module in the file that has an export for which wanted is true. The file
// is that module, or a component. A component's other modules only adapt between the two ABIs.
func Core(file []byte, wanted func(export string) bool) ([]byte, error) {
	switch {
	case bytes.HasPrefix(file, []byte(moduleHeader)):
		return file, nil
	case !bytes.HasPrefix(file, []byte("\x00asm")):
		return nil, fmt.Errorf("it is not WebAssembly: it starts with %q", file[:min(len(file), 16)])
	}
	var found [][]byte
	if err := search(file, wanted, 0, &found); err != nil {
		return nil, err
	}
	if len(found) != 1 {
		return nil, fmt.Errorf("it is a component in which %d modules export execute from the interface tool, and one must", len(found))
	}
	return found[0], nil
}

func search(component []byte, wanted func(string) bool, depth int, found *[][]byte) error {
	const coreModuleSection, componentSection = 1, 4
	if !bytes.HasPrefix(component, []byte(componentHeader)) {
		return errors.New("it is cut off, or in a version of the format that is not supported")
	}
	if depth > maxNesting {
		return fmt.Errorf("its components are nested more than %d deep", maxNesting)
	}
	return sections(component, func(id byte, content []byte) error {
		switch {
		case id == componentSection:
			return search(content, wanted, depth+1, found)
		case id != coreModuleSection:
			return nil
		case !bytes.HasPrefix(content, []byte(moduleHeader)):
			return errCut
		}
		return sections(content, func(id byte, exports []byte) error {
			if id != exportSection {
				return nil
			}
			r, has := &reader{data: exports}, false
			r.each(func() {
				has = wanted(string(r.sized())) || has
				r.skipNumbers(2)
			})
			if has {
				*found = append(*found, content)
			}
			return r.err
		})
	})
}
