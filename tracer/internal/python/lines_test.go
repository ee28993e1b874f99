package python

import "testing"

func (s *subject) testLines(t *testing.T) {
	for _, d := range s.Codes {
		code := s.read(t, d)
		for _, want := range d.Lines {
			for at := want.Start; at < want.End; at++ {
				if line, _ := code.Locate(s.instruction(d, at)); line != want.Line {
					t.Fatalf("%s in %s: index %d is on line %d, want %d", d.Name, d.File, at, line, want.Line)
				}
			}
		}
	}
}
