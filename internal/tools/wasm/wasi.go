package wasm

import (
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// maxWASIList bounds the random bytes, and the pollables, of one call to the host.
const maxWASIList = 1 << 20

// wasiFunction returns a harmless answer to one of the functions that a standard library for WASI 0.2
// imports, or nil: clocks, randomness, output that is kept to explain a failure, and otherwise nothing.
func wasiFunction(from, name, signature string) hostFunction {
	if strings.HasPrefix(name, "[resource-drop]") && signature == "i:" {
		return func(*instance, []uint64) {} // Handles stand for no state.
	}
	return wasiFunctions[strings.TrimPrefix(from, "wasi:")+" "+strings.TrimPrefix(name, "[method]")+" "+signature]
}

var wasiFunctions = map[string]hostFunction{
	"cli/environment get-environment i:":         putLast(0, 0, 0),
	"cli/environment get-arguments i:":           putLast(0, 0, 0),
	"cli/environment initial-cwd i:":             putCase(0),
	"cli/terminal-stdin get-terminal-stdin i:":   putCase(0),
	"cli/terminal-stdout get-terminal-stdout i:": putCase(0),
	"cli/terminal-stderr get-terminal-stderr i:": putCase(0),
	"cli/stdin get-stdin :i":                     constant(1),
	"cli/stdout get-stdout :i":                   constant(1),
	"cli/stderr get-stderr :i":                   constant(1),
	"cli/exit exit i:":                           exit,
	"cli/exit exit-with-code i:":                 exit,
	"filesystem/preopens get-directories i:":     putLast(0, 0, 0),

	"io/streams input-stream.read iIi:":                       putLast(2, caseError, streamClosed),
	"io/streams input-stream.blocking-read iIi:":              putLast(2, caseError, streamClosed),
	"io/streams input-stream.subscribe i:i":                   constant(1),
	"io/streams output-stream.subscribe i:i":                  constant(1),
	"io/streams output-stream.check-write ii:":                putLast(1, caseOK, 0, 1<<20, 0),
	"io/streams output-stream.write iiii:":                    write,
	"io/streams output-stream.blocking-write-and-flush iiii:": write,
	"io/streams output-stream.flush ii:":                      putCase(1),
	"io/streams output-stream.blocking-flush ii:":             putCase(1),
	"io/error error.to-debug-string ii:":                      putLast(1, 1, 0),

	"io/poll pollable.block i:":  func(in *instance, s []uint64) { in.sleep(in.until(s[0])) },
	"io/poll pollable.ready i:i": func(in *instance, s []uint64) { s[0] = truth(in.until(s[0]) <= 0) },
	"io/poll poll iii:":          poll,

	"clocks/monotonic-clock now :I":                func(in *instance, s []uint64) { s[0] = uint64(time.Since(in.born)) },
	"clocks/monotonic-clock resolution :I":         constant(1000),
	"clocks/monotonic-clock subscribe-instant I:i": func(_ *instance, s []uint64) { s[0] = pollable(s[0]) },
	"clocks/monotonic-clock subscribe-duration I:i": func(in *instance, s []uint64) {
		s[0] = pollable(min(s[0], math.MaxInt64) + uint64(time.Since(in.born)))
	},
	"clocks/wall-clock resolution i:": putLast(0, 0, 0, 1000),
	"clocks/wall-clock now i:": func(in *instance, s []uint64) {
		now := in.tool.manager.Now()
		in.put(s[0], uint64(now.Unix()), uint64(now.Unix())>>32, uint64(now.Nanosecond()))
	},

	"random/random get-random-bytes Ii:":            randomBytes,
	"random/insecure get-insecure-random-bytes Ii:": randomBytes,
	"random/random get-random-u64 :I":               randomNumber,
	"random/insecure get-insecure-random-u64 :I":    randomNumber,
	"random/insecure-seed insecure-seed i:": func(in *instance, s []uint64) {
		in.put(s[0], rand.Uint64(), rand.Uint64(), rand.Uint64(), rand.Uint64())
	},
}

const streamClosed = 1

func constant(value uint64) hostFunction { return func(_ *instance, s []uint64) { s[0] = value } }

// putLast writes words where the argument at index, the last, points.
func putLast(index int, words ...uint64) hostFunction {
	return func(in *instance, s []uint64) { in.put(s[index], words...) }
}

// putCase answers none, or ok with nothing in it.
func putCase(index int) hostFunction { return putLast(index, 0) }

func exit(_ *instance, s []uint64) {
	panic(guestError(fmt.Sprintf("it exited with the status %d instead of answering", uint32(s[0]))))
}

func write(in *instance, s []uint64) {
	_, _ = in.Write(in.view(s[1], s[2])) // It never fails.
	in.put(s[3], caseOK)
}

// pollable gives a handle that is itself the time at which it is ready: the milliseconds since the
// instance was made, rounded up, plus one.
func pollable(nanoseconds uint64) uint64 {
	const millisecond = uint64(time.Millisecond)
	return min(nanoseconds/millisecond+truth(nanoseconds%millisecond > 0)+1, math.MaxInt32)
}

func (in *instance) until(pollable uint64) time.Duration {
	return (time.Duration(uint32(pollable))-1)*time.Millisecond - time.Since(in.born)
}

func poll(in *instance, s []uint64) {
	if n := uint32(s[1]); n == 0 || n > maxWASIList {
		panic(guestError(fmt.Sprintf("it polled %d things", n)))
	}
	handles := make([]uint64, uint32(s[1]))
	for i := range handles {
		handles[i] = in.word(s[0], uint64(4*i))
	}
	first := slices.Min(handles)
	in.sleep(in.until(first))
	var ready []uint64
	for i, handle := range handles {
		if handle == first || in.until(handle) <= 0 {
			ready = append(ready, uint64(i))
		}
	}
	list := in.alloc(4, uint64(4*len(ready)))
	in.put(list, ready...)
	in.put(s[2], list, uint64(len(ready)))
}

func randomBytes(in *instance, s []uint64) {
	if s[0] > maxWASIList {
		panic(guestError(fmt.Sprintf("it asked for more than %d random bytes at once", maxWASIList)))
	}
	list := in.alloc(1, s[0])
	in.random(in.view(list, s[0]))
	in.put(s[1], list, s[0])
}

func randomNumber(in *instance, s []uint64) {
	var bytes [8]byte
	in.random(bytes[:])
	for _, b := range bytes {
		s[0] = s[0]<<8 | uint64(b)
	}
}

func (in *instance) random(to []byte) {
	if _, err := io.ReadFull(randomness{in.ctx}, to); err != nil {
		panic(ended{err})
	}
}
