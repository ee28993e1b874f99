package phase

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/memphase/memphase/record"
)

// ReadRuleFile reads a file for [NewRules]. It is in UTF-8, unless a byte order mark says otherwise.
func ReadRuleFile(path string) (record.RuleFile, error) {
	const maxSize = 1 << 20
	var text []byte
	// A pipe that has no writer must not hold this up.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err == nil {
		defer file.Close()
		text, err = io.ReadAll(transform.NewReader(io.LimitReader(file, maxSize+1), unicode.BOMOverride(unicode.UTF8.NewDecoder())))
		if info, _ := file.Stat(); err == nil && len(text) == 0 && info != nil && info.Mode()&fs.ModeNamedPipe != 0 {
			err = errors.New("it is a pipe, and nothing came through it")
		}
	}
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	if err == nil && len(text) > maxSize {
		err = errors.New("it is over 1 MiB long")
	}
	if err != nil {
		return record.RuleFile{}, fmt.Errorf("--rules %s: %w: name a text file of rules", path, err)
	}
	return record.RuleFile{Name: path, Text: string(text)}, nil
}
