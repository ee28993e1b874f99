package native

import (
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestReadable(t *testing.T) {
	for symbol, want := range map[string]string{
		"malloc@@GLIBC_2.2.5":                  "malloc",
		"parse.isra.0.cold":                    "parse",
		"parse.constprop.0.isra.0":             "parse",
		"list_resize.lto_priv.0":               "list_resize",
		"parse.cold.1":                         "parse",
		"runtime.gcStart.func1.2":              "runtime.gcStart.func1.2",
		"bad\xff":                              "bad?",
		"_Znot mangled":                        "_Znot mangled",
		"_Znwm":                                "operator new",
		"_ZN3c109alloc_cpuEm.cold":             "c10::alloc_cpu",
		"_ZN5store4growIiEET_S1_":              "store::grow<int>",
		"_ZNK3c105Error4whatB5cxx11Ev":         "c10::Error::what",
		"_ZZN5store4growIiEET_S1_ENKUlvE_clEv": "store::grow<int>::{lambda()#1}::operator()",

		"_ZN5alloc7raw_vec11finish_grow17h0123456789abcdefE":          "alloc::raw_vec::finish_grow",
		"_ZN5alloc7raw_vec11finish_grow17h0123456789abcdefE.llvm.123": "alloc::raw_vec::finish_grow",
		"_ZN5alloc3vec12Vec$LT$T$GT$4push17h0123456789abcdefE":        "alloc::vec::Vec<T>::push",
		"_RNvNtCs1234_7mycrate3foo3bar":                               "mycrate::foo::bar",
		"_RINvCs1234_7mycrate4growmEB2_":                              "mycrate::grow::<u32>",
	} {
		if got := readable(symbol); got != want {
			t.Errorf("%q: got %q, want %q", symbol, got, want)
		}
	}
}

func TestNamesAreBounded(t *testing.T) {
	// Each argument holds the one before it twice.
	doubling := "_Z1fI1pIiiE"
	for i := range 60 {
		before := "S" + strings.ToUpper(strconv.FormatInt(int64(i+1), 36)) + "_"
		doubling += "S0_I" + before + before + "E"
	}
	for _, symbol := range []string{
		doubling + "Evv",
		"_ZN1a" + strings.Repeat("cvT_IN1a", 60) + "1b" + strings.Repeat("EE", 60) + "Ev",
		"_Z1fI" + strings.Repeat("P", maxMangled) + "iEvv",
		strings.Repeat("x", maxMangled),
	} {
		if got := readable(symbol); len(got) > maxName || demangler.overdue.Load() > 0 {
			t.Errorf("%.20s: got %d bytes, or took too long", symbol, len(got))
		}
	}
}

func TestWatchdog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w watchdog
		slow := func(string) string { time.Sleep(time.Minute); return "late" }
		if got := w.run(time.Second, "a", slow) + w.run(time.Second, "b", strings.ToUpper); got != "ab" {
			t.Errorf("while overdue: got %q", got)
		}
		time.Sleep(time.Minute)
		if got := w.run(time.Second, "c", strings.ToUpper); got != "C" {
			t.Errorf("afterwards: got %q", got)
		}
	})
}
