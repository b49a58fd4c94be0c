package tree

import (
	"bytes"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

const byteOrderMark = "\uFEFF"

// normalize returns data as UTF-8, with no byte-order mark and "\n" for a line's end.
func normalize(data []byte) ([]byte, *Error) {
	if order, ok := utf16Order(data); ok {
		decoded, err := unicode.UTF16(order, unicode.IgnoreBOM).NewDecoder().Bytes(data)
		if err != nil || len(data)%2 != 0 {
			return nil, errorAt(lineAt(decoded, len(decoded)), "the UTF-16 text ends within a character")
		}
		data = decoded
	}
	if !utf8.Valid(data) {
		// A legacy code page, most likely in a comment. What Portico uses is ASCII.
		data = bytes.ToValidUTF8(data, []byte(string(utf8.RuneError)))
	}
	data = bytes.TrimPrefix(data, []byte(byteOrderMark))
	for _, end := range []string{"\r\r\n", "\r\n", "\r", "\n" + byteOrderMark} { // the last is left by cat
		if bytes.Contains(data, []byte(end)) {
			data = bytes.ReplaceAll(data, []byte(end), []byte("\n"))
		}
	}
	if i := bytes.IndexFunc(data, func(r rune) bool { return r < ' ' && r != '\n' && r != '\t' }); i >= 0 {
		return nil, errorAt(lineAt(data, i), "control character %U: this is not text in UTF-8 or UTF-16", data[i])
	}
	return data, nil
}

// utf16Order knows UTF-16 by its mark or, without one, by a first character in ASCII.
func utf16Order(data []byte) (unicode.Endianness, bool) {
	switch {
	case len(data) < 2:
	case data[0] == 0xFF && data[1] == 0xFE, data[0] != 0 && data[1] == 0:
		return unicode.LittleEndian, true
	case data[0] == 0xFE && data[1] == 0xFF, data[0] == 0 && data[1] != 0:
		return unicode.BigEndian, true
	}
	return unicode.BigEndian, false
}

func lineAt(text []byte, offset int) int {
	return 1 + bytes.Count(text[:offset], []byte("\n"))
}
