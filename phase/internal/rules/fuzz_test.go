package rules_test

import (
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/phase/internal/rules"
)

// A recording carries the files of rules that it was made with.
func FuzzParse(f *testing.F) {
	f.Add("phase score = model.py:Model.*\nstep train_step # a remark\n", "/app/model.py")
	f.Add("step "+strings.Repeat("*a", 200)+".py:[", strings.Repeat("a", 400))
	f.Fuzz(func(t *testing.T, text, file string) {
		testenv.Bounded(t, func() {
			set, err := rules.Parse("my.rules", text)
			if err != nil {
				if !strings.Contains(err.Error(), "my.rules") {
					t.Errorf("the error does not name the file: %v", err)
				}
				return
			}
			for _, rule := range set.Rules {
				rule.MatchesFile(file)
			}
		})
	})
}
