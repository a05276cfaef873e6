package sandbox

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	diskCheckEvery = 100 * time.Millisecond
	// maxReserve is what commands leave free of a disk, or a twentieth of a small one.
	maxReserve = 512 << 20
	// leastRoom is what a command may write to a disk that is down to its reserve, so that it can clean up.
	leastRoom = 16 << 20
)

func diskSpace(dir string) (free, size int64) {
	var disk unix.Statfs_t
	if unix.Statfs(dir, &disk) != nil {
		return 0, 0
	}
	return int64(disk.Bavail) * int64(disk.Bsize), int64(disk.Blocks) * int64(disk.Bsize) //nolint:unconvert // It has 32 bits on macOS.
}

// diskRoom is how much a command that starts now may take of a disk.
func diskRoom(free, size, limit int64) int64 {
	return min(limit, max(free-min(maxReserve, size/20), leastRoom))
}

// A diskWatch has, for the disk of each folder that a command writes to, the free space that must be left.
type diskWatch map[string]int64

// newDiskWatch also gives the size of the largest file that has room.
func newDiskWatch(limit int64, dirs ...string) (_ diskWatch, largest int64) {
	floors := diskWatch{}
	for _, dir := range dirs {
		room := limit
		if free, size := diskSpace(dir); size > 0 {
			room = diskRoom(free, size, limit)
			floors[dir] = free - room
		}
		largest = max(largest, room)
	}
	return floors, largest
}

// follow kills the command once a disk is below its floor. The kernel does not say who took the space.
func (floors diskWatch) follow(p *Process) {
	time.AfterFunc(diskCheckEvery, func() {
		select {
		case <-p.Gone():
			return
		default:
		}
		for dir, floor := range floors {
			if free, size := diskSpace(dir); size > 0 && free < floor {
				p.Note("The command was killed, since the disk lost more free space than sandbox.max_disk_mb allows, or is nearly full. Remove what it wrote.")
				p.Kill()
				return
			}
		}
		floors.follow(p)
	})
}
