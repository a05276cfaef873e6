package shell

import (
	"bytes"
	"fmt"
	"sync"
	"unicode/utf8"

	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tool/text"
)

// keptBytes is how much of the start, and of the end, of a command's unread output is kept.
const keptBytes = 512 << 10

// buffer holds a command's output until a call takes it.
type buffer struct {
	mu         sync.Mutex
	head, tail []byte
	dropped    int64
	// redactor sees the output first, so that no cut and no read ends inside a secret.
	redactor tool.Redactor
	// partial is the start of a character whose rest has not come yet.
	partial  []byte
	listener func(tool.Event)
}

func (b *buffer) listen(listener func(tool.Event)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.listener = listener
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.add([]byte(b.redactor.Next(string(p))))
	return len(p), nil
}

func (b *buffer) add(p []byte) {
	whole := p
	if len(b.partial) > 0 {
		whole = append(b.partial, p...) //nolint:gocritic // partial is replaced below.
	}
	whole, rest := text.SplitPartial(whole)
	b.partial = bytes.Clone(rest)
	if b.listener != nil && len(whole) > 0 {
		b.listener(tool.Event{Text: text.Valid(string(whole))})
	}
	n := min(keptBytes-len(b.head), len(whole))
	b.head, b.tail = append(b.head, whole[:n]...), append(b.tail, whole[n:]...)
	if len(b.tail) > 2*keptBytes {
		b.trim()
	}
}

func (b *buffer) trim() {
	if extra := len(b.tail) - keptBytes; extra > 0 {
		b.tail, b.dropped = b.tail[:copy(b.tail, b.tail[extra:])], b.dropped+int64(extra)
	}
}

// take empties the buffer and stops the listener. With last, the command has ended, and nothing is held back.
func (b *buffer) take(last bool) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	if last {
		b.add([]byte(b.redactor.Flush()))
	}
	b.trim()
	head, tail, dropped := b.head, b.tail, b.dropped
	b.head, b.tail, b.dropped, b.listener = nil, nil, 0, nil
	if last {
		tail, b.partial = append(tail, b.partial...), nil
	}
	if dropped == 0 {
		return string(head) + string(tail)
	}
	// The cut falls between lines where it can, and otherwise between characters.
	const slack = 4096
	size := len(head) + len(tail)
	if head, _ = text.SplitPartial(head); bytes.LastIndexByte(head, '\n') > len(head)-slack {
		head = head[:bytes.LastIndexByte(head, '\n')]
	}
	tail = tail[bytes.IndexByte(tail[:slack], '\n')+1:]
	for i := 1; i < utf8.UTFMax && !utf8.RuneStart(tail[0]); i++ {
		tail = tail[1:]
	}
	return fmt.Sprintf("%s\n[%d bytes of output are lost here. To keep it all, send it to a file.]\n%s", head, dropped+int64(size-len(head)-len(tail)), tail)
}
