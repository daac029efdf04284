package resp

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"strings"
)

const blanks = " \t\r\n"

// inline takes a command as a person types it.
func (c *client) inline(r *request, line []byte) error {
	for i := int64(0); ; i++ {
		if line = bytes.TrimLeft(line, blanks); len(line) == 0 {
			return nil
		}
		word, rest, ok := cutWord(line)
		if line = rest; !ok {
			return protocolError("unbalanced quotes")
		} else if !r.wantsValue(i) {
			r.add(i, word)
		} else if err := c.receive(r, bufio.NewReader(bytes.NewReader(word)), int64(len(word))); err != nil {
			return err
		}
	}
}

// cutWord reads quotes as Valkey does, and redcon does not. The line must end in a newline.
func cutWord(line []byte) (word, rest []byte, ok bool) {
	var quote byte
	for quote != 0 || strings.IndexByte(blanks, line[0]) < 0 {
		b, n := line[0], 1
		switch {
		case quote == 0 && (b == '"' || b == '\''):
			quote = b
		case quote == 0:
			word = append(word, b)
		case b == quote:
			quote = 0
		default:
			b, n = quotedByte(line, quote)
			word = append(word, b)
		}
		if line = line[n:]; len(line) == 0 { // the newline was quoted
			return nil, nil, false
		}
	}
	return word, line, true
}

// quotedByte returns the byte that text starts with, and how long its spelling is.
func quotedByte(text []byte, quote byte) (b byte, n int) {
	if text[0] != '\\' || quote == '\'' && text[1] != quote {
		return text[0], 1
	}
	if i := strings.IndexByte("abnrt", text[1]); i >= 0 {
		return "\a\b\n\r\t"[i], 2
	}
	if text[1] == 'x' && len(text) >= 4 {
		if decoded, err := hex.AppendDecode(nil, text[2:4]); err == nil {
			return decoded[0], 4
		}
	}
	return text[1], 2
}
