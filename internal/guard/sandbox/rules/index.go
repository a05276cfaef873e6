package rules

import (
	"bytes"
	"encoding/binary"
)

// EnvFilesInIndex gives the id of the content that git's index holds for each .env file, by its path. It
// reads versions 2 to 4 of the format that gitformat-index(5) describes.
func EnvFilesInIndex(index []byte, idSize int) map[string][]byte {
	const headerSize, statSize, extended, lengthMask = 12, 40, 0x4000, 0xfff
	if len(index) < headerSize || string(index[:4]) != "DIRC" {
		return nil
	}
	version, rest := binary.BigEndian.Uint32(index[4:]), index[headerSize:]
	var name []byte
	found := map[string][]byte{}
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
		if base := name[bytes.LastIndexByte(name, '/')+1:]; bytes.HasPrefix(base, []byte(".")) && IsEnvName(string(base)) {
			found[string(name)] = bytes.Clone(rest[statSize : statSize+idSize])
		}
		end := start + length + 1
		if version != 4 {
			end = (end + 7) &^ 7
		}
		rest = rest[min(end, len(rest)):]
	}
	return found
}
