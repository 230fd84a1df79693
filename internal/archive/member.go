package archive

import (
	"bytes"
	"cmp"
	"strconv"
	"strings"
	"unicode"

	"github.com/fluxseal/fluxseal/reason"
)

// check returns the size that a sound header declares.
func (h *header) check() (size int64, err error) {
	sum, sumOK := parseNumber(h.checksum())
	size, sizeOK := parseNumber(h.size())
	magic := string(h.magic())
	if !sumOK || sum != h.sum() || !sizeOK || magic != gnuMagic && magic != ustarMagic {
		return 0, malformed("a record where a member should start is no tar header")
	}
	// Python's tarfile takes a header with a bad number for the end, and says nothing.
	for _, field := range [...][]byte{h.mode(), h.uid(), h.gid(), h.modTime(), h.major(), h.minor()} {
		if !isNumeric(field) {
			return 0, malformed("a tar header has text where a number belongs")
		}
	}
	return size, nil
}

// isNumeric is true of a field that is empty, octal, or in GNU's binary form.
func isNumeric(field []byte) bool {
	if field[0] == 0x80 || field[0] == 0xff {
		return true
	}
	i := 0
	for i < len(field) && field[i] == ' ' {
		i++
	}
	for i < len(field) && '0' <= field[i] && field[i] <= '7' {
		i++
	}
	for i < len(field) && (field[i] == ' ' || field[i] == 0) {
		i++
	}
	return i == len(field)
}

// mayBeCompressed reports whether a stream that starts with this header could pass for compressed
// data, which bsdtar would unpack in its place. Of those formats only bzip2 starts with text.
func (h *header) mayBeCompressed() bool {
	name := cString(h.name())
	isText := strings.HasPrefix(name, strings.ToValidUTF8(name, "")) && !strings.ContainsFunc(name, unicode.IsControl) // The last letter may be cut.
	return !isText || !allZero(h.name()[len(name):]) || strings.HasPrefix(name, "BZh") && strings.Contains(name, "1AY&SY")
}

// member interprets the header of a file or folder.
func (h *header) member(size int64, ext extension) (Member, error) {
	name := cString(h.name())
	if prefix := cString(h.prefix()); prefix != "" {
		// GNU headers keep times here. Some tools read them as a prefix all the same.
		if string(h.magic()) == gnuMagic && ext.name == "" {
			return Member{}, unsafe(name, "has a header from which unpackers take different names")
		}
		name = prefix + "/" + name
	}
	m := Member{Name: cmp.Or(ext.name, name), Size: size, Dir: *h.kind() == typeDir}

	if ext.size != nil && *ext.size != size {
		if *ext.size <= maxOctalSize {
			return m, unsafe(m.Name, "has two sizes, so unpackers disagree on where it ends")
		}
		m.Size = *ext.size
	}
	switch *h.kind() {
	case typeFile, typeOldFile, typeContiguous:
		// Python's tarfile looks for an old-style folder before it applies a long name.
		oldFolder := *h.kind() == typeOldFile && strings.HasSuffix(name, "/")
		if oldFolder || strings.HasSuffix(m.Name, "/") || strings.HasSuffix(m.Name, "/.") {
			return m, unsafe(m.Name, "is a file with a folder's name")
		}
	case typeDir:
		if m.Size != 0 {
			return m, unsafe(m.Name, "is a folder with contents of its own")
		}
	default:
		return m, unsafe(m.Name, "is "+describe(*h.kind())+", not a regular file")
	}
	// bsdtar heeds these fields whatever the type.
	if string(h.magic()) == gnuMagic && !allZero(h.sparse()) {
		return m, unsafe(m.Name, "has the header of a sparse file")
	}
	const specialBits = 0o7000
	if mode, ok := parseNumber(h.mode()); !ok || mode&specialBits != 0 {
		return m, unsafe(m.Name, "has a setuid, setgid, sticky or unreadable mode")
	}
	return m, nil
}

func describe(kind byte) string {
	switch kind {
	case '1':
		return "a hard link"
	case '2':
		return "a symbolic link"
	case '3', '4':
		return "a device"
	case '6':
		return "a named pipe"
	case 'K':
		return "a link's target"
	case 'S':
		return "a sparse file"
	default:
		return "of the tar type " + strconv.QuoteRune(rune(kind))
	}
}

// An extension is what a long-name record or a PAX header says of the member after it.
type extension struct {
	present bool
	name    string
	size    *int64
}

func parseExtension(kind byte, data []byte) (extension, error) {
	ext := extension{present: kind != typeGlobalPAX}
	if kind == typeLongName {
		if ext.name = cString(data); ext.name == "" || !allZero(data[len(ext.name):]) {
			return ext, malformed("a long name is empty or hides data")
		}
		return ext, nil
	}
	for len(data) > 0 {
		key, value, rest, ok := cutRecord(data)
		if !ok {
			return ext, malformed("a PAX header cannot be read")
		}
		// A global header applies to every member. git archive writes one with only a comment.
		if kind == typeGlobalPAX && key != "comment" || !ext.apply(key, value) {
			return ext, reason.Refuse(UnsafeMember, "the archive has the PAX record %q, which changes what tar would unpack", key).
				WithHint("pack it with fluxseal, or without extended attributes, ACLs and sparse files")
		}
		data = rest
	}
	return ext, nil
}

// apply takes in one PAX record, and reports whether it is harmless and unambiguous.
func (ext *extension) apply(key, value string) bool {
	switch key {
	case "path":
		first := ext.name == ""
		ext.name = value
		return first && value != ""
	case "size":
		size, err := strconv.ParseUint(value, 10, 63)
		first := ext.size == nil
		ext.size = new(int64(size))
		return first && err == nil
	case "hdrcharset":
		return value == "BINARY" || value == "ISO-IR 10646 2000 UTF-8"
	case "mtime", "atime", "ctime", "uid", "gid", "uname", "gname", "comment",
		"LIBARCHIVE.creationtime", "SCHILY.dev", "SCHILY.ino", "SCHILY.nlink":
		return true
	default:
		return false
	}
}

// cutRecord splits off one "LENGTH key=value\n". A newline inside would let a tool that reads by
// lines see a second record.
func cutRecord(data []byte) (key, value string, rest []byte, ok bool) {
	line, rest, ended := bytes.Cut(data, []byte("\n"))
	length, record, _ := strings.Cut(string(line), " ")
	key, value, paired := strings.Cut(record, "=")
	return key, value, rest, ended && paired && length == strconv.Itoa(len(line)+1) && !strings.Contains(record, "\x00")
}

func unsafe(name, problem string) error {
	return reason.Refuse(UnsafeMember, "the archive's member %q %s", name, problem).
		WithHint("a bundle holds plain files only; ask for one made by 'fluxseal pack'")
}
