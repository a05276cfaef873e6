package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/toolsidecar/toolsidecar/internal/guard/sandbox/process"
)

const (
	// restAfter is how long a supervisor with no processes is kept for the next command.
	restAfter = time.Minute
	// forgetAfter is how long the temp folder of a session that nobody closed outlasts its last command.
	forgetAfter = 24 * time.Hour
	// Past manySpaces, each new one makes the oldest give up its idle supervisors. Past maxSpaces, the
	// oldest that is idle loses its temp folder too.
	manySpaces = 16
	maxSpaces  = 1024
)

type spaceKey struct{ session, root string }

// A space is what the commands of a session share.
type space struct {
	s      *Sandbox
	key    spaceKey
	temp   string
	runDir *runDir
	// used and resting belong to the Sandbox's lock.
	used    time.Time
	resting bool

	// mu is held while a command starts.
	mu sync.Mutex
	// supervisors has one for confined commands (true) and one for the others.
	supervisors map[bool]*process.Supervisor
	timer       *time.Timer
	closed      bool
}

// enter returns the space, locked.
func (s *Sandbox) enter(key spaceKey) (*space, error) {
	for {
		s.mu.Lock()
		sp := s.spaces[key]
		switch {
		case s.closed:
			s.mu.Unlock()
			return nil, errors.New("the sidecar is shutting down")
		case sp == nil:
			s.makeRoom()
			sp = &space{s: s, key: key, temp: filepath.Join(s.tempBase(), rand.Text()[:10]), supervisors: map[bool]*process.Supervisor{}}
			sp.runDir = newRunDir(sp.temp + ".run")
			s.spaces[key] = sp
		}
		sp.used, sp.resting = time.Now(), false
		s.mu.Unlock()
		sp.mu.Lock()
		if !sp.closed {
			if sp.timer == nil {
				sp.timer = time.AfterFunc(restAfter, func() { sp.rest(false) })
			}
			sp.timer.Reset(restAfter)
			return sp, nil
		}
		sp.mu.Unlock()
	}
}

// makeRoom keeps a caller that never closes its sessions from piling up processes and folders.
func (s *Sandbox) makeRoom() {
	var awake int
	var oldestAwake, oldest *space
	for _, sp := range s.spaces {
		if !sp.resting {
			if awake++; oldestAwake == nil || sp.used.Before(oldestAwake.used) {
				oldestAwake = sp
			}
		}
		if oldest == nil || sp.used.Before(oldest.used) {
			oldest = sp
		}
	}
	if awake >= manySpaces {
		oldestAwake.resting = true
		go oldestAwake.rest(false)
	}
	if len(s.spaces) >= maxSpaces {
		oldest.used = time.Now() // If it is busy, another is tried next time.
		go oldest.rest(true)
	}
}

// rest stops the supervisors that have nothing to keep, and forgets a space that has long had none.
func (sp *space) rest(forget bool) {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	if sp.closed || sp.timer == nil {
		return
	}
	for confined, sv := range sp.supervisors {
		if sv.Idle() {
			sv.Close()
			delete(sp.supervisors, confined)
		}
	}
	if len(sp.supervisors) > 0 {
		sp.timer.Reset(restAfter)
		return
	}
	sp.s.mu.Lock()
	sp.resting = true
	if forget = forget || time.Since(sp.used) >= forgetAfter; forget && sp.s.spaces[sp.key] == sp {
		delete(sp.s.spaces, sp.key)
	}
	sp.s.mu.Unlock()
	if sp.timer.Reset(forgetAfter); forget {
		sp.closeLocked()
	}
}

// supervisor returns the supervisor for one more command of the tier.
func (sp *space) supervisor(ctx context.Context, tier Tier) (*process.Supervisor, error) {
	running := 0
	for confined, sv := range sp.supervisors {
		if sv.Ended() {
			sv.Close()
			delete(sp.supervisors, confined)
		}
		running += sv.Running()
	}
	if running >= sp.s.o.MaxCommands {
		return nil, fmt.Errorf("%w in this session (sandbox.max_commands is %d)", ErrTooMany, sp.s.o.MaxCommands)
	}
	if sv := sp.supervisors[tier.Confines()]; sv != nil {
		return sv, nil
	}
	sv, err := process.StartSupervisor(ctx, tier == Full, sp.s.o.limits())
	if err == nil {
		sp.supervisors[tier.Confines()] = sv
	}
	return sv, err
}

func (sp *space) close() {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	sp.closeLocked()
}

func (sp *space) closeLocked() {
	sp.closed = true
	if sp.timer != nil {
		sp.timer.Stop()
	}
	for _, sv := range sp.supervisors {
		sv.Close()
	}
	clear(sp.supervisors)
	if err := errors.Join(RemoveAll(sp.temp), RemoveAll(sp.runDir.dir)); err != nil {
		sp.s.o.Log.Warn("a session's temp folder cannot be removed", "error", err)
	}
}
