// Package shell holds the tools that run commands in the sandbox and talk to them.
package shell

import (
	"crypto/rand"
	"maps"
	mathrand "math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox"
	"github.com/toolsidecar/toolsidecar/internal/tool"
	"github.com/toolsidecar/toolsidecar/internal/tools/undo"
)

// maxUnread is how many ended commands are kept, in all, for a write_stdin that has not come yet.
const maxUnread = 256

// Shell knows the commands that outlived the call that started them.
type Shell struct {
	sandbox *sandbox.Sandbox
	history *undo.History
	built   Built

	mu       sync.Mutex
	lastID   int
	commands map[int]*command
}

// command is a process as the model knows it.
type command struct {
	*sandbox.Process
	session, root string
	tty, pipeline bool
	// traits are those of the call that started it. Input to it is held to the same.
	traits tool.Traits
	// identity differs between any two commands, also across restarts.
	identity string
	output   *buffer
	secrets  tool.Secrets
	changes  *undo.Command
	// turn is held by the call that reads the output. id and exitTold belong to it.
	turn     chan struct{}
	id       int
	exitTold bool
}

// Built lists the folders of software that was built for the call's principal, which its command may read.
type Built func(call *tool.Call, line string) []string

// New makes the tools' state.
func New(box *sandbox.Sandbox, history *undo.History, built Built) *Shell {
	// Ids start anywhere, so that one from before a restart is unlikely to name another command.
	return &Shell{sandbox: box, history: history, built: built, lastID: 1000 + mathrand.IntN(80000), commands: map[int]*command{}}
}

// Tools returns exec_command and write_stdin.
func (s *Shell) Tools() []tool.Tool { return []tool.Tool{execCommand{s}, writeStdin{s}} }

// Runs reports whether the session's command with this id has not ended.
func (s *Shell) Runs(session string, id int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.commands[id]
	return c != nil && c.session == session && !closed(c.Exited())
}

// CloseSession ends a session's processes and forgets their output.
func (s *Shell) CloseSession(id string) {
	s.sandbox.CloseSession(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.commands, func(_ int, c *command) bool { return c.session == id })
}

func newCommand(call *tool.Call, tty bool) *command {
	return &command{
		session: call.Session.ID, root: call.Root, tty: tty, traits: call.Traits, identity: rand.Text(), secrets: call.Secrets,
		output: &buffer{listener: call.Progress, redactor: call.Secrets.Stream()}, turn: make(chan struct{}, 1),
	}
}

// keep gives the command an id, unless it has one.
func (s *Shell) keep(c *command) {
	if c.id != 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastID++
	c.id, s.commands[s.lastID] = s.lastID, c
	var ended []int
	for id, c := range s.commands {
		if closed(c.Gone()) {
			ended = append(ended, id)
		}
	}
	slices.Sort(ended)
	for _, id := range ended[:max(len(ended)-maxUnread, 0)] {
		delete(s.commands, id)
	}
}

func (s *Shell) forget(c *command) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.commands, c.id)
}

func (s *Shell) find(call *tool.Call, id int) (*command, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	owns := func(c *command) bool { return c != nil && c.session == call.Session.ID && c.root == call.Root }
	if c := s.commands[id]; owns(c) {
		return c, nil
	}
	var known []int
	for id, c := range s.commands {
		if owns(c) {
			known = append(known, id)
		}
	}
	if len(known) == 0 {
		return nil, tool.Answerf(tool.ResourceNotFound, tool.CodeUnknownSession, "No command has that session_id, and none is running. Start one with exec_command.")
	}
	slices.Sort(known)
	return nil, tool.Answerf(tool.ResourceNotFound, tool.CodeUnknownSession, "No command has that session_id. These exist: %v.", known)
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

const (
	// maxYield is the longest that one call waits.
	maxYield = time.Hour
	// startAllowance is added to a call's yield to make its timeout.
	startAllowance = time.Minute
)

// waiting holds the arguments that both tools take.
type waiting struct {
	YieldTime *float64 `json:"yield_time_ms"`
	MaxTokens float64  `json:"max_output_tokens"`
}

func (w waiting) yield(byDefault time.Duration) time.Duration {
	if w.YieldTime == nil {
		return byDefault
	}
	return time.Duration(min(*w.YieldTime, float64(maxYield.Milliseconds()))) * time.Millisecond
}
