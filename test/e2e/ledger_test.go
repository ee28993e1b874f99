package e2e_test

import (
	"slices"
	"testing"
)

type ledger struct {
	Scope, Subject, Note string
	Total                ledgerLine
	Lines                []ledgerLine
	Figures              map[string]int64
}

type ledgerLine struct {
	Name   string
	Bytes  int64
	Growth int64 `json:"growth_bytes"`
}

// only returns the one ledger of a scope, having checked that it adds up.
func only(t *testing.T, ledgers []ledger, scope string) ledger {
	t.Helper()
	found := slices.DeleteFunc(slices.Clone(ledgers), func(l ledger) bool { return l.Scope != scope })
	if len(found) != 1 {
		t.Fatalf("want one %s ledger, got %+v", scope, ledgers)
	}
	var sum int64
	for _, line := range found[0].Lines {
		sum += line.Bytes
	}
	if sum != found[0].Total.Bytes {
		t.Errorf("the lines sum to %d: %+v", sum, found[0])
	}
	return found[0]
}

func (l ledger) line(name string) ledgerLine {
	for _, line := range l.Lines {
		if line.Name == name {
			return line
		}
	}
	return ledgerLine{}
}

func (l ledger) want(t *testing.T, lines map[string]int64) {
	t.Helper()
	for name, want := range lines {
		if got := l.line(name).Bytes; got != want {
			t.Errorf("%s is %d, want %d, in %+v", name, got, want, l)
		}
	}
}
