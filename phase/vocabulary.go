package phase

import (
	"regexp"
	"slices"

	"github.com/memphase/memphase/record"
)

// vocabulary holds the names of the built-in rules, and the words that hint at each.
var vocabulary = []struct {
	name  string
	words *regexp.Regexp
}{
	{"ref_logprob", regexp.MustCompile(`ref.*log_?prob`)},
	{"logprob", regexp.MustCompile(`log_?prob`)},
	{"rollout", regexp.MustCompile(`rollout|generat`)},
	{"eval", regexp.MustCompile(`eval|validat|(^|_)(val|test)(_|$)`)},
	{"checkpoint", regexp.MustCompile(`checkpoint|ckpt|(^|_)save(_|$)`)},
	{"offload", regexp.MustCompile(`offload`)},
	{"sync", regexp.MustCompile(`(^|_)sync|refit|(push|update|broadcast)_weights`)},
	{train, regexp.MustCompile(`train|learn`)},
	{"log", regexp.MustCompile(`(^|_)log(_|$)`)},
}

func commonName(name string) string {
	for _, entry := range vocabulary {
		if entry.words.MatchString(name) {
			return entry.name
		}
	}
	return name
}

// isChore reports whether a function's name says that it is no part of the training.
// Nothing else tells an evaluation before an epoch from a rollout before some updates.
func isChore(f *record.Function) bool {
	return slices.Contains([]string{"eval", "checkpoint", "log"}, commonName(phaseName(f)))
}
