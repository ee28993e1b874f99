// Package printable makes a job's names safe to show in a terminal.
package printable

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// String escapes whatever in s is not a visible character or a space: control
// sequences, line breaks, and marks that reverse the direction of text.
func String(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

var plainWord = regexp.MustCompile(`^[\w./+,:=@%-]+$`)

// ShellWord quotes a path, if need be, for a command that the user is told to type.
func ShellWord(path string) string {
	if strings.HasPrefix(path, "-") {
		path = "./" + path
	}
	if plainWord.MatchString(path) {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
