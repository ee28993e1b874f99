package redact

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const (
	maskedString, maskedNumber = `"..."`, "..."
	// maxNesting is above CPython's own limit on f-strings within f-strings.
	maxNesting = 200
)

var errSyntax = errors.New("a string does not end, so it is not valid Python")

var (
	devicePattern = regexp.MustCompile(`^(cpu|cuda|meta|mps|xpu)(:\d{1,2})?$`)

	stringPrefixes = []string{"r", "u", "b", "br", "rb", "f", "fr", "rf", "t", "tr", "rt"}
	// After one of these, a bracket opens a list or a pattern, and is no subscript.
	keywords = strings.Fields("and assert await case del elif else except for from if in is lambda match not or raise return while with yield")
)

// Source returns a Python file with its code alone. Comments are dropped, and strings and long
// numbers masked. Every line keeps its number. A file that cannot be told apart so is an error.
//
// A string stays if it is empty, names a device, or is a key that passes [IsKey], as in
// row["loss"] or {"loss": x}. The place matters, for a password has the shape of a name too.
func Source(file []byte) (string, error) {
	text, err := decode(file)
	if err != nil {
		return "", err
	}
	m := masker{scanner: scanner{text: text}}
	for m.more() {
		if err := m.token(); err != nil {
			return "", fmt.Errorf("line %d: %w", 1+strings.Count(text[:m.at], "\n"), err)
		}
	}
	return m.out.String(), nil
}

// A masker copies code token by token.
type masker struct {
	scanner
	out strings.Builder
	// brackets are the open ones, innermost last.
	brackets []bracket
	// previous is the last token of the statement so far.
	previous string
}

type bracket uint8

const (
	otherBracket bracket = iota
	subscript
	brace
)

func (m *masker) token() error {
	start := m.at
	word := m.word()
	switch {
	case m.atQuote() && (word == "" || isPrefix(word)):
		return m.literal(word)
	case word != "" && isDigit(word[0]) && !isPlainNumber(word):
		m.write(maskedNumber)
	case word != "":
		m.write(word)
	case m.has("#"):
		m.skipComment()
	case m.has("\\\n"):
		m.at += 2
		m.out.WriteString("\\\n")
	default:
		m.at++
		m.punctuation(m.text[start:m.at])
	}
	return nil
}

func (m *masker) write(token string) {
	m.out.WriteString(token)
	m.previous = token
}

func (m *masker) punctuation(token string) {
	switch token {
	case " ", "\t", "\f", "\n":
		m.out.WriteString(token)
		if token == "\n" && len(m.brackets) == 0 {
			m.previous = ""
		}
		return
	case "{":
		m.brackets = append(m.brackets, brace)
	case "[", "(":
		kind := otherBracket
		if token == "[" && m.afterValue() {
			kind = subscript
		}
		m.brackets = append(m.brackets, kind)
	case ")", "]", "}":
		m.brackets = m.brackets[:max(len(m.brackets)-1, 0)]
	}
	m.write(token)
}

func (m *masker) afterValue() bool {
	return m.previous == ")" || m.previous == "]" || m.previous != "" && isWordByte(m.previous[0]) && !slices.Contains(keywords, m.previous)
}

func (m *masker) literal(prefix string) error {
	start := m.at
	if err := m.skipString(prefix, 0); err != nil {
		return err
	}
	literal := m.text[start:m.at]
	// One in triple quotes still has quotes in it, and so is masked.
	content := literal[1 : len(literal)-1]
	switch breaks := strings.Count(literal, "\n"); {
	case content == "" || prefix == "" && (devicePattern.MatchString(content) || m.isKey() && IsKey(content)):
		m.write(prefix + literal)
	case breaks > 0:
		m.write(prefix + maskedString + strings.Repeat("\n", breaks) + maskedString)
	default:
		m.write(prefix + maskedString)
	}
	return nil
}

// isKey reports whether the string that has just ended is a whole subscript, or a key in a dict display.
func (m *masker) isKey() bool {
	if len(m.brackets) == 0 {
		return false
	}
	next := strings.TrimLeft(m.text[m.at:], " \t\n")
	switch m.brackets[len(m.brackets)-1] {
	case subscript:
		return m.previous == "[" && strings.HasPrefix(next, "]")
	case brace:
		return (m.previous == "{" || m.previous == ",") && strings.HasPrefix(next, ":")
	default:
		return false
	}
}
