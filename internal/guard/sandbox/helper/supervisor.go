package helper

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// sweepEvery is how often a supervisor counts, weighs and ages its processes, while it has any.
const sweepEvery = 500 * time.Millisecond

// Limits bound the processes of a supervisor together.
type Limits struct {
	Processes int
	Lifetime  time.Duration
	// Memory is in bytes. Zero means half of all that there is.
	Memory int64
}

// SupervisorArgs is the command line of a supervisor. An isolated one gets namespaces from SupervisorAttributes.
func SupervisorArgs(isolated bool, l Limits) []string {
	lifetime := l.Lifetime + time.Second // The sidecar's own timer comes first, since it can tell the model.
	return []string{SupervisorName, strconv.FormatBool(isolated), strconv.Itoa(l.Processes), lifetime.String(), strconv.FormatInt(l.Memory, 10)}
}

type supervisor struct {
	isolated     bool
	maxProcesses int
	maxMemory    int64
	lifetime     time.Duration
	null         *os.File

	// cell is ready for the next isolated command.
	cell atomic.Pointer[cell]

	mu sync.Mutex
	// spare is the launcher that waits on spareSocket, or zero.
	spare, spareSocket int
	// commands is keyed by the pid that leads a command's session and process group.
	commands map[int]*command
	// seen is when each process was first met. It is nil while no sweep is due.
	seen   map[processID]time.Time
	forked chan struct{}
}

type command struct {
	id     uint32
	exited bool
	// mounts is the mount namespace of an isolated command.
	mounts *os.File
}

// processID tells a process from a later one with the same pid.
type processID struct {
	pid   int
	start uint64
}

type process struct {
	processID
	parent, session int
	// resident is its memory, with all that it shares.
	resident int64
}

func supervise(args []string) error {
	sv := &supervisor{isolated: args[0] == "true", commands: map[int]*command{}, forked: make(chan struct{}, 1)}
	var errs [4]error
	sv.maxProcesses, errs[0] = strconv.Atoi(args[1])
	sv.lifetime, errs[1] = time.ParseDuration(args[2])
	sv.null, errs[2] = os.OpenFile(os.DevNull, os.O_RDWR, 0)
	sv.maxMemory, errs[3] = strconv.ParseInt(args[3], 10, 64)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	sv.maxMemory = cmp.Or(sv.maxMemory, allMemory()/2)
	syscall.CloseOnExec(controlFD)
	if err := prepareSupervisor(sv.isolated); err != nil {
		return err
	}
	sv.tell(Message{Op: Ready})
	go sv.reap()
	for {
		m, fds, err := receive(controlFD)
		sv.mu.Lock()
		if err != nil {
			break
		}
		sv.handle(m, fds)
		sv.mu.Unlock()
	}
	if !sv.isolated { // Otherwise the kernel does it, when the first process of the namespace ends.
		sv.killAll()
	}
	return nil
}

// tell sends news to the sidecar. If that is gone, the main loop is about to find out.
func (sv *supervisor) tell(m Message, fds ...int) { _ = send(controlFD, m, fds...) }

func (sv *supervisor) handle(m Message, fds []int) {
	switch m.Op {
	case Start:
		if sv.isolated {
			go sv.startIsolated(m.ID, fds)
		} else {
			sv.startLauncher(m.ID, fds)
		}
	case Signal:
		for pid, c := range sv.commands {
			if c.id == m.ID {
				sv.signal(pid, syscall.Signal(m.Value))
			}
		}
	case Socket:
		fd, err := syscall.Socket(int(m.Value), syscall.SOCK_STREAM, 0)
		if err != nil {
			sv.tell(m)
			return
		}
		sv.tell(m, fd)
		_ = syscall.Close(fd)
	case Count:
		m.Value = uint32(len(sv.descendants()))
		sv.tell(m)
	}
}

func (sv *supervisor) forkSpare() error {
	pair, err := SocketPair()
	if err != nil {
		return err
	}
	defer syscall.Close(pair[1])
	null := sv.null.Fd()
	pid, err := syscall.ForkExec(Executable(), []string{launcherName}, &syscall.ProcAttr{
		Env:   []string{"GOMAXPROCS=1"},
		Files: []uintptr{null, null, null, uintptr(pair[1])},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		_ = syscall.Close(pair[0])
		return fmt.Errorf("start a launcher: %w", err)
	}
	sv.spare, sv.spareSocket = pid, pair[0]
	return nil
}

// adopt notes a command that has started.
func (sv *supervisor) adopt(pid int, c *command) {
	sv.commands[pid] = c
	select {
	case sv.forked <- struct{}{}:
	default:
	}
	if sv.seen == nil {
		sv.seen = map[processID]time.Time{}
		time.AfterFunc(sweepEvery, sv.sweep)
	}
}

func (sv *supervisor) forget(pid int) {
	if mounts := sv.commands[pid].mounts; mounts != nil {
		go mounts.Close() // Taking mounts down is slow.
	}
	delete(sv.commands, pid)
}

func (sv *supervisor) dropSpare() {
	_ = syscall.Close(sv.spareSocket)
	sv.spare = 0
}

func (sv *supervisor) startLauncher(id uint32, fds []int) {
	var err error
	for range 2 { // A command may have killed the launcher that waited.
		if sv.spare == 0 {
			if err = sv.forkSpare(); err != nil {
				break
			}
		}
		pid := sv.spare
		err = send(sv.spareSocket, Message{Op: Start}, fds...)
		sv.dropSpare()
		if err == nil {
			sv.adopt(pid, &command{id: id})
			break
		}
	}
	if err != nil && len(fds) > 0 {
		_, _ = syscall.Write(fds[0], []byte(err.Error()))
	}
	CloseAll(fds)
	if err != nil {
		sv.tell(Message{Exited, id, notStarted})
		return
	}
	_ = sv.forkSpare() // The next start tries again, and reports.
}

// reap waits for every child, adopted ones too.
func (sv *supervisor) reap() {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if errors.Is(err, syscall.ECHILD) {
			<-sv.forked
		}
		if err != nil {
			continue
		}
		sv.mu.Lock()
		if pid == sv.spare {
			sv.dropSpare()
		}
		if c := sv.commands[pid]; c != nil && !c.exited {
			code := status.ExitStatus()
			if status.Signaled() {
				code = 128 + int(status.Signal())
			}
			c.exited = true
			if groupLives(pid) {
				sv.tell(Message{Left, c.id, uint32(code)})
			} else {
				if sv.isolated && errors.Is(syscall.Kill(-1, 0), syscall.ESRCH) { // Signal 0 only asks, and -1 is all others in the namespace.
					code |= Alone
				}
				sv.tell(Message{Exited, c.id, uint32(code)})
				sv.forget(pid)
			}
		}
		sv.forgetEnded()
		sv.mu.Unlock()
	}
}

func groupLives(pid int) bool { return syscall.Kill(-pid, 0) == nil }

func (sv *supervisor) forgetEnded() {
	for pid, c := range sv.commands {
		if c.exited && !groupLives(pid) {
			sv.tell(Message{Op: Gone, ID: c.id})
			sv.forget(pid)
		}
	}
}

// family returns the processes that are picked, and all that descend from them.
func family(all []process, pick func(process) bool) []process {
	var found []process
	children := map[int][]process{}
	for _, p := range all {
		if pick(p) {
			found = append(found, p)
		} else {
			children[p.parent] = append(children[p.parent], p)
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].pid]...)
		delete(children, found[i].pid)
	}
	return found
}

func (sv *supervisor) descendants() []process {
	self := os.Getpid()
	return family(processes(), func(p process) bool { return p.parent == self && p.pid != sv.spare })
}

// signal reaches a command's process group. SIGKILL also reaches what has left the group, unless,
// without namespaces, it has both started a session and lost its parent.
func (sv *supervisor) signal(leader int, sig syscall.Signal) {
	var strays []process
	if sig == syscall.SIGKILL {
		strays = family(sv.descendants(), func(p process) bool { return p.session == leader || sv.commands[leader].started(p.pid) })
	}
	_ = syscall.Kill(-leader, sig)
	kill(strays)
}

func kill(victims []process) {
	for _, p := range victims {
		_ = syscall.Kill(p.pid, syscall.SIGKILL)
	}
}

func (sv *supervisor) killAll() {
	for pid := range sv.commands {
		sv.signal(pid, syscall.SIGKILL)
	}
	for range 1000 { // Bounded, since a process that sudo started cannot be killed.
		left := sv.descendants()
		if len(left) == 0 {
			return
		}
		kill(left)
		time.Sleep(time.Millisecond)
	}
}

// sweep ends the processes that are too old, too many or too large, whichever command they came from.
func (sv *supervisor) sweep() {
	sv.mu.Lock()
	defer sv.mu.Unlock()
	sv.forgetEnded()
	all, now := sv.descendants(), time.Now()
	if len(all) == 0 && len(sv.commands) == 0 {
		sv.seen = nil
		return
	}
	seen := make(map[processID]time.Time, len(all))
	for i, p := range all {
		seen[p.processID] = cmp.Or(sv.seen[p.processID], now)
		if now.Sub(seen[p.processID]) > sv.lifetime {
			kill(all[i : i+1])
		}
	}
	if len(all) > sv.maxProcesses {
		// The command with the most processes goes as a whole: one that forks without end would
		// fill any room that was made for it.
		sizes := map[int]int{}
		for _, p := range all {
			sizes[p.session]++
		}
		largest := slices.MaxFunc(all, func(a, b process) int {
			return cmp.Or(cmp.Compare(sizes[a.session], sizes[b.session]), cmp.Compare(a.start, b.start))
		})
		if c := sv.commands[largest.session]; c != nil {
			sv.tell(Message{Op: Culled, ID: c.id})
		}
		sv.signal(largest.session, syscall.SIGKILL)
		slices.SortFunc(all, func(a, b process) int { return cmp.Compare(a.start, b.start) })
		all = slices.DeleteFunc(all, func(p process) bool { return p.session == largest.session })
		kill(all[min(len(all), sv.maxProcesses):])
	}
	sv.boundMemory(all)
	sv.seen = seen
	time.AfterFunc(sweepEvery, sv.sweep)
}

// boundMemory ends the command that uses the most, if all of them use too much.
func (sv *supervisor) boundMemory(all []process) {
	var total int64
	for _, p := range all {
		total += p.resident
	}
	if total <= sv.maxMemory {
		return
	}
	// That counts shared pages many times over. The true shares take longer to read.
	total, largest, sizes := 0, all[0].session, map[int]int64{}
	for _, p := range all {
		share := ownMemory(p)
		total += share
		if sizes[p.session] += share; sizes[p.session] > sizes[largest] {
			largest = p.session
		}
	}
	if total <= sv.maxMemory {
		return
	}
	if c := sv.commands[largest]; c != nil {
		sv.tell(Message{Starved, c.id, uint32(sv.maxMemory >> 20)})
	}
	sv.signal(largest, syscall.SIGKILL)
}
