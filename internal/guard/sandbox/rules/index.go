package rules

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"time"
)

// An IndexEntry is what git's index says of a file.
type IndexEntry struct {
	Path string
	// ID is that of its content.
	ID    []byte
	Mode  uint32
	Flags uint16
	// Size and Modified are what the file had when git last read it. Only the low 32 bits of a size are kept.
	Size     uint32
	Modified time.Time
}

// ReadIndex gives the entries of git's index whose path is wanted, or nil if it cannot be read. It reads
// versions 2 to 4 of the format that gitformat-index(5) describes.
func ReadIndex(index []byte, wanted func(path string) bool) []IndexEntry {
	// The index does not say which hash it uses. Read with the wrong one, its names do not fit their lengths.
	if found := readIndex(index, sha1.Size, wanted); found != nil {
		return found
	}
	return readIndex(index, sha256.Size, wanted)
}

func readIndex(index []byte, idSize int, wanted func(string) bool) []IndexEntry {
	const headerSize, statSize, extended, lengthMask = 12, 40, 0x4000, 0xfff
	if len(index) < headerSize || string(index[:4]) != "DIRC" {
		return nil
	}
	version, rest := binary.BigEndian.Uint32(index[4:]), index[headerSize:]
	var name []byte
	found := []IndexEntry{}
	for range binary.BigEndian.Uint32(index[8:]) {
		start := statSize + idSize + 2
		if len(rest) < start+3 {
			return nil
		}
		flags := binary.BigEndian.Uint16(rest[start-2:])
		if flags&extended != 0 {
			start += 2
		}
		drop := len(name)
		if version == 4 { // A name is the last one less so many bytes, plus a suffix.
			for drop = int(rest[start] & 0x7f); rest[start]&0x80 != 0 && start+1 < len(rest) && drop <= len(name); {
				start++
				drop = (drop+1)<<7 | int(rest[start]&0x7f)
			}
			start++
		}
		length := bytes.IndexByte(rest[start:], 0)
		if length < 0 || drop > len(name) {
			return nil
		}
		name = append(name[:len(name)-drop], rest[start:start+length]...)
		if int(flags&lengthMask) != min(len(name), lengthMask) {
			return nil
		}
		if path := string(name); wanted(path) {
			word := func(n int) uint32 { return binary.BigEndian.Uint32(rest[4*n:]) }
			found = append(found, IndexEntry{
				Path: path, ID: bytes.Clone(rest[statSize : statSize+idSize]), Mode: word(6), Flags: flags,
				Size: word(9), Modified: time.Unix(int64(word(2)), int64(word(3))),
			})
		}
		end := start + length + 1
		if version != 4 {
			end = (end + 7) &^ 7
		}
		rest = rest[min(end, len(rest)):]
	}
	return found
}
