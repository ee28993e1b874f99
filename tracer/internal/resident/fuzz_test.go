package resident

import "testing"

// A job chooses the names of the files that it maps.
func FuzzMapping(f *testing.F) {
	f.Add("7f0000000000-7f0000001000 rw-s 00000000 00:1a 77  /dev/shm/a b (deleted)")
	f.Add("0-0 r 0 : 0 \\012")
	f.Fuzz(func(t *testing.T, line string) {
		if _, err := parseMapping(line); err == nil && line == "" {
			t.Error("nothing passes for a mapping")
		}
	})
}
