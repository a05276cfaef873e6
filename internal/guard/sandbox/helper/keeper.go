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

// sweepEvery is how often a keeper counts and ages its processes, while it has any.
const sweepEvery = 500 * time.Millisecond

// KeeperArgs is the command line of a keeper. An isolated one gets namespaces from KeeperAttributes.
func KeeperArgs(isolated bool, maxProcesses int, lifetime time.Duration) []string {
	return []string{KeeperName, strconv.FormatBool(isolated), strconv.Itoa(maxProcesses), lifetime.String()}
}

type keeper struct {
	isolated     bool
	maxProcesses int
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
}

func keep(args []string) error {
	k := &keeper{isolated: args[0] == "true", commands: map[int]*command{}, forked: make(chan struct{}, 1)}
	var errs [3]error
	k.maxProcesses, errs[0] = strconv.Atoi(args[1])
	k.lifetime, errs[1] = time.ParseDuration(args[2])
	k.null, errs[2] = os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	syscall.CloseOnExec(controlFD)
	if err := prepareKeeper(k.isolated); err != nil {
		return err
	}
	k.tell(Message{Op: Ready})
	go k.reap()
	for {
		m, fds, err := receive(controlFD)
		k.mu.Lock()
		if err != nil {
			break
		}
		k.handle(m, fds)
		k.mu.Unlock()
	}
	if !k.isolated { // Otherwise the kernel does it, when the first process of the namespace ends.
		k.killAll()
	}
	return nil
}

// tell sends news to the sidecar. If that is gone, the main loop is about to find out.
func (k *keeper) tell(m Message, fds ...int) { _ = send(controlFD, m, fds...) }

func (k *keeper) handle(m Message, fds []int) {
	switch m.Op {
	case Start:
		if k.isolated {
			go k.startIsolated(m.ID, fds)
		} else {
			k.startLauncher(m.ID, fds)
		}
	case Signal:
		for pid, c := range k.commands {
			if c.id == m.ID {
				k.signal(pid, syscall.Signal(m.Value))
			}
		}
	case Socket:
		fd, err := syscall.Socket(int(m.Value), syscall.SOCK_STREAM, 0)
		if err != nil {
			k.tell(m)
			return
		}
		k.tell(m, fd)
		_ = syscall.Close(fd)
	case Count:
		m.Value = uint32(len(k.descendants()))
		k.tell(m)
	}
}

func (k *keeper) forkSpare() error {
	pair, err := SocketPair()
	if err != nil {
		return err
	}
	defer syscall.Close(pair[1])
	null := k.null.Fd()
	pid, err := syscall.ForkExec(Executable(), []string{launcherName}, &syscall.ProcAttr{
		Env:   []string{"GOMAXPROCS=1"},
		Files: []uintptr{null, null, null, uintptr(pair[1])},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		_ = syscall.Close(pair[0])
		return fmt.Errorf("start a launcher: %w", err)
	}
	k.spare, k.spareSocket = pid, pair[0]
	return nil
}

// adopt notes a command that has started.
func (k *keeper) adopt(pid int, c *command) {
	k.commands[pid] = c
	select {
	case k.forked <- struct{}{}:
	default:
	}
	if k.seen == nil {
		k.seen = map[processID]time.Time{}
		time.AfterFunc(sweepEvery, k.sweep)
	}
}

func (k *keeper) forget(pid int) {
	if mounts := k.commands[pid].mounts; mounts != nil {
		go mounts.Close() // Taking mounts down is slow.
	}
	delete(k.commands, pid)
}

func (k *keeper) dropSpare() {
	_ = syscall.Close(k.spareSocket)
	k.spare = 0
}

func (k *keeper) startLauncher(id uint32, fds []int) {
	var err error
	for range 2 { // A command may have killed the launcher that waited.
		if k.spare == 0 {
			if err = k.forkSpare(); err != nil {
				break
			}
		}
		pid := k.spare
		err = send(k.spareSocket, Message{Op: Start}, fds...)
		k.dropSpare()
		if err == nil {
			k.adopt(pid, &command{id: id})
			break
		}
	}
	if err != nil && len(fds) > 0 {
		_, _ = syscall.Write(fds[0], []byte(err.Error()))
	}
	CloseAll(fds)
	if err != nil {
		k.tell(Message{Exited, id, notStarted})
		return
	}
	_ = k.forkSpare() // The next start tries again, and reports.
}

// reap waits for every child, adopted ones too.
func (k *keeper) reap() {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if errors.Is(err, syscall.ECHILD) {
			<-k.forked
		}
		if err != nil {
			continue
		}
		k.mu.Lock()
		if pid == k.spare {
			k.dropSpare()
		}
		if c := k.commands[pid]; c != nil && !c.exited {
			code := status.ExitStatus()
			if status.Signaled() {
				code = 128 + int(status.Signal())
			}
			c.exited = true
			if groupLives(pid) {
				k.tell(Message{Left, c.id, uint32(code)})
			} else {
				k.tell(Message{Exited, c.id, uint32(code)})
				k.forget(pid)
			}
		}
		k.forgetEnded()
		k.mu.Unlock()
	}
}

func groupLives(pid int) bool { return syscall.Kill(-pid, 0) == nil }

func (k *keeper) forgetEnded() {
	for pid, c := range k.commands {
		if c.exited && !groupLives(pid) {
			k.tell(Message{Op: Gone, ID: c.id})
			k.forget(pid)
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

func (k *keeper) descendants() []process {
	self := os.Getpid()
	return family(processes(), func(p process) bool { return p.parent == self && p.pid != k.spare })
}

// signal reaches a command's process group. SIGKILL also reaches what has left the group, unless,
// without namespaces, it has both started a session and lost its parent.
func (k *keeper) signal(leader int, sig syscall.Signal) {
	var strays []process
	if sig == syscall.SIGKILL {
		strays = family(k.descendants(), func(p process) bool { return p.session == leader || k.commands[leader].started(p.pid) })
	}
	_ = syscall.Kill(-leader, sig)
	kill(strays)
}

func kill(victims []process) {
	for _, p := range victims {
		_ = syscall.Kill(p.pid, syscall.SIGKILL)
	}
}

func (k *keeper) killAll() {
	for pid := range k.commands {
		k.signal(pid, syscall.SIGKILL)
	}
	for range 1000 { // Bounded, since a process that sudo started cannot be killed.
		left := k.descendants()
		if len(left) == 0 {
			return
		}
		kill(left)
		time.Sleep(time.Millisecond)
	}
}

// sweep ends the processes that are too old or too many, whichever command they came from.
func (k *keeper) sweep() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.forgetEnded()
	all, now := k.descendants(), time.Now()
	if len(all) == 0 && len(k.commands) == 0 {
		k.seen = nil
		return
	}
	seen := make(map[processID]time.Time, len(all))
	for i, p := range all {
		seen[p.processID] = cmp.Or(k.seen[p.processID], now)
		if now.Sub(seen[p.processID]) > k.lifetime {
			kill(all[i : i+1])
		}
	}
	if len(all) > k.maxProcesses {
		// The command with the most processes goes as a whole: one that forks without end would
		// fill any room that was made for it.
		sizes := map[int]int{}
		for _, p := range all {
			sizes[p.session]++
		}
		largest := slices.MaxFunc(all, func(a, b process) int {
			return cmp.Or(cmp.Compare(sizes[a.session], sizes[b.session]), cmp.Compare(a.start, b.start))
		})
		if c := k.commands[largest.session]; c != nil {
			k.tell(Message{Op: Culled, ID: c.id})
		}
		k.signal(largest.session, syscall.SIGKILL)
		slices.SortFunc(all, func(a, b process) int { return cmp.Compare(a.start, b.start) })
		all = slices.DeleteFunc(all, func(p process) bool { return p.session == largest.session })
		kill(all[min(len(all), k.maxProcesses):])
	}
	k.seen = seen
	time.AfterFunc(sweepEvery, k.sweep)
}
