package corpus

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"

	"github.com/ulikunitz/xz"
)

// ReadXZ returns the content of a compressed file.
func ReadXZ(path string) ([]byte, error) {
	packed, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	reader, err := xz.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}

// WriteXZ writes a compressed file. It runs xz, whose files are smaller than the library's.
func WriteXZ(path string, content []byte) error {
	// A reader allocates the whole dictionary, and the preset's has 64 MiB.
	cmd := exec.Command("xz", "--lzma2=preset=9e,dict=4MiB,pb=0")
	cmd.Stdin, cmd.Stderr = bytes.NewReader(content), os.Stderr
	packed, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("compress %s: %w", path, err)
	}
	return os.WriteFile(path, packed, 0o644)
}
