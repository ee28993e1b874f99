package redact

import (
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/htmlindex"
)

var (
	// codingLine is PEP 263's declaration, on either of the first two lines. Python ignores the suffixes that Emacs adds.
	codingLine = regexp.MustCompile(`\A(?:[ \t\f]*(?:#.*)?\n)??[ \t\f]*#.*?coding[:=][ \t]*([-\w.]+?)(?:-unix|-dos|-mac|[-_]sig)?(?:[^-\w.]|\z)`)
	// webSpelling turns Python's names for encodings into the web's.
	webSpelling = strings.NewReplacer(
		"_", "-", "iso-latin-", "latin", "latin-", "latin", "latin_", "latin", "eucjp", "euc-jp", "euckr", "euc-kr", "euc-cn", "gbk", "euc_cn", "gbk",
		"cp932", "shift-jis", "cp936", "gbk", "cp949", "euc-kr", "cp950", "big5")
	lineBreaks = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

// decode returns the text of a Python file. In Shift JIS or GBK half a character
// can look like a backslash, so strings cannot be told from code before this.
func decode(file []byte) (string, error) {
	text, name := lineBreaks.Replace(strings.TrimPrefix(string(file), "\ufeff")), "utf-8"
	if match := codingLine.FindStringSubmatch(text); match != nil {
		name = webSpelling.Replace(strings.ToLower(match[1]))
	}
	encoding, err := htmlindex.Get(name)
	if err != nil {
		return "", fmt.Errorf("memphase does not know its encoding, %.20q: save it as UTF-8", name)
	}
	return encoding.NewDecoder().String(text)
}
