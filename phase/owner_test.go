package phase

import (
	"testing"

	"github.com/memphase/memphase/record"
)

func TestOwnersOfNativeCode(t *testing.T) {
	for _, c := range []struct {
		module, file string
		want         owner
	}{
		{"/opt/env/lib/libopenblas.so.0", "", installedPackage},
		{"/app/build/lib/libkernels.so", "/app/kernels.c", ownCode},
		{"/app/libkernels.so", "", ownCode},
		{"/opt/env/lib/libstdc++.so.6", "", library},
		{"/scratch/cache/3k/c3kxyvzq6m2a7tfh4gdnb5wlrj2epsoiuc7ya4xk6vqzm3hdt5nb.main.so", "", library},
	} {
		if got := ownerOf(&record.Function{Kind: record.NativeCode, Name: "work", Module: c.module, File: c.file}); got != c.want {
			t.Errorf("the owner of %s is %d, want %d", c.module, got, c.want)
		}
	}
}
