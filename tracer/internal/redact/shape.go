// Package redact keeps a job's secrets out of the text that is read from it.
//
// Names are recorded, and data is not. Two tests tell them apart: a name is written in the
// job's code, and it is made of words, which a token, a URL or a prompt is not.
//
// In a line of source, only keys that are words, devices and the empty string stay. An argument such
// as mode="train" is masked, since password="hunter" has the same shape. Code that was compiled from
// a string is not the job's code, since namedtuple and dataclasses fill their templates with data.
//
// Some data passes all the same: a secret that the code has as a key of plain words, data that equals
// a name in the code with up to two digits after it, and the interned strings that an imported
// module's globals hold. Paths and the names of functions are never masked.
package redact

import (
	"regexp"
	"strings"
	"unicode"
)

// The bounds of a word. TestNamesPassAndTokensFail has their effect on real keys and random ones.
const (
	// maxWord is in bytes. It admits "hyperparameters", and no access key.
	maxWord = 16
	// maxAcronym is the capitals in a row beside small letters, as in "HTTPServer".
	maxAcronym = 5
	// maxDigits admits the index of a layer or an expert, and few ids.
	maxDigits = 3
	// minMeanWord tells "DataLoaderIter" from random letters, whose case changes far more often.
	minMeanWord = 3.5
	// minVowels is a share of the letters. English has 0.38, and random letters 0.19.
	minVowels = 0.25
)

// The bounds of a name.
const (
	// MaxName is in bytes.
	MaxName = 64
	// maxSpacedWords admits "copy batch to device", and few sentences.
	maxSpacedWords = 4
)

var (
	// A run is the letters and digits between two separators. It has words, as in "BatchNorm2d".
	runPattern  = regexp.MustCompile(`[\pL\pM\pN]+`)
	wordPattern = regexp.MustCompile(`(\p{Lu}+|\pN+)?[^\p{Lu}\pN]*`)
	hexPattern  = regexp.MustCompile(`^(?i)[0-9a-f]{8,}$`)
	// This is one consonant more than "lengths" has in a row.
	unpronounceable = regexp.MustCompile(`[b-df-hj-np-tv-xz]{6}|[B-DF-HJ-NP-TV-XZ]{6}`)

	identifierPattern = regexp.MustCompile(`^[\pL_][\pL\pM\pN_]*$`)
	keyPattern        = regexp.MustCompile(`^[\pL_][\pL\pM\pN_]*([./][\pL\pM\pN_]+)*$`)
	labelPattern      = regexp.MustCompile(`^[\pL\pM\pN_ .:/#()\[\]<>+&|*=-]*$`)
)

// IsIdentifier reports whether Python could have the text as the name of a variable.
func IsIdentifier(text string) bool {
	return len(text) <= MaxName && identifierPattern.MatchString(text)
}

// IsKey reports whether a string has the shape of a name, such as "input_ids", "train/loss" or "layers.0.weight".
func IsKey(text string) bool {
	return len(text) <= MaxName && keyPattern.MatchString(text) && allWords(text)
}

// IsLabel reports whether a string has the shape of a short title, such as "data loading" or "FSDP::all_gather".
func IsLabel(text string) bool {
	spacedWords := 0
	for field := range strings.FieldsSeq(text) {
		if strings.ContainsFunc(field, unicode.IsLetter) {
			spacedWords++
		}
	}
	return len(text) <= MaxName && spacedWords <= maxSpacedWords && labelPattern.MatchString(text) && !strings.Contains(text, "://") && allWords(text)
}

func allWords(text string) bool {
	for _, run := range runPattern.FindAllString(text, -1) {
		if !isWords(run, isCapitals(text)) {
			return false
		}
	}
	return true
}

func isCapitals(text string) bool { return !strings.ContainsFunc(text, unicode.IsLower) }

// isWords judges a run. inCapitals is set if the whole name is, as "WORLD_SIZE" is.
func isWords(run string, inCapitals bool) bool {
	if count(run, unicode.IsNumber) > maxDigits || hexPattern.MatchString(run) || unpronounceable.MatchString(run) {
		return false
	}
	if len(run) > maxWord && !isCamelCase(run) {
		return false
	}
	words := 0
	for _, word := range wordPattern.FindAllString(run, -1) {
		capitals := count(word, unicode.IsUpper)
		if len(word) > maxWord || capitals > maxAcronym && !inCapitals {
			return false
		}
		words++
		if capitals > 1 && !isCapitals(word) {
			words++ // An acronym, and the word after it.
		}
	}
	// A few words may be short, as in "MoELayer" and "conv1x1".
	const fewWords = 3
	return words <= fewWords || float64(len(run)) >= minMeanWord*float64(words)
}

// isCamelCase is the one way for a run to be longer than a word, as "DistributedDataParallel" is.
func isCamelCase(run string) bool {
	vowels := count(strings.ToLower(run), func(r rune) bool { return strings.ContainsRune("aeiou", r) })
	return strings.ContainsFunc(run, unicode.IsUpper) && !isCapitals(run) && float64(vowels) >= minVowels*float64(len(run))
}

func count(text string, is func(rune) bool) (n int) {
	for _, r := range text {
		if is(r) {
			n++
		}
	}
	return n
}

// serialPattern is too short for a credential, and is how libraries tell their files
// apart: the suffix of mkstemp, a 32-bit number, or one in hex.
var serialPattern = regexp.MustCompile(`^([[:alnum:]]{1,6}|\d{1,10}|[0-9a-f]{1,8})$`)

// SystemName masks a name that a job has given to the system: the title of a process or
// thread, or a file of shared memory. What is neither words nor a serial number becomes a *.
func SystemName(name string) string {
	// The parts of an address may all be words.
	if strings.Contains(name, "@") || strings.Contains(name, "://") {
		return "*"
	}
	return runPattern.ReplaceAllStringFunc(name, func(run string) string {
		if serialPattern.MatchString(run) || isWords(run, isCapitals(run)) {
			return run
		}
		return "*"
	})
}
