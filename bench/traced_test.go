package main

import (
	"strings"
	"testing"
)

func TestCheckReport(t *testing.T) {
	const good = `{"processes": [{"lost": 0, "coverage": {"cpu-tensor": "exact"}, "layers": [
		{"layer": "cpu-tensor", "allocated_bytes": 512}, {"layer": "mmap", "allocated_bytes": 4096}]}]}`
	if err := checkReport([]byte(good), "cpu-tensor", 512); err != nil {
		t.Fatal(err)
	}
	for _, edit := range [][2]string{
		{`"lost": 0`, `"lost": 1`},
		{"exact", "sampled"},
		{"512", "511"},
		{"processes", "nothing"},
	} {
		bad := strings.Replace(good, edit[0], edit[1], 1)
		if checkReport([]byte(bad), "cpu-tensor", 512) == nil {
			t.Errorf("accepted a report with %s", edit[1])
		}
	}
}
