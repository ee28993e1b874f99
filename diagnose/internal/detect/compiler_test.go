package detect

import (
	"testing"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

func frameIn(file, function string) record.Frame {
	return record.Frame{Function: &record.Function{Kind: record.PythonCode, File: file, Name: function}, Line: 7}
}

// recompiling returns growth that is born in JAX's compiler.
func recompiling(layer record.Layer, perStep int64) diagnose.Finding {
	site := frameIn("/app/train.py", "main")
	stack := &record.Stack{Frames: []record.Frame{frameIn("/env/site-packages/jax/_src/compiler.py", "compile_or_get_cached"), site}}
	f := diagnose.Finding{Kind: diagnose.Leak, Pool: layer.OnHost(), Stack: stack, Site: site, Phase: "compile", Bytes: 40 * perStep, BytesPerStep: perStep}
	recognize(&f)
	return f
}

func TestCompilerWinsOverItsCaches(t *testing.T) {
	f := recompiling(record.Heap, mib)
	path := []record.Link{{Text: "jax._src.pjit.resources", Type: "_lru_cache_wrapper"}, {Text: ".<dict>", Container: "dict", Length: 141}}
	f.Holders = []diagnose.Holder{{Holder: record.Holder{Kind: record.ByReference, Path: path}, Container: 1, InStep: true}}
	other := f
	other.Stack = new(record.Stack)
	recognize(&f)
	recognize(&other)
	if f.Advice.Remedy != "jax-recompilation" || other.Advice.Subject != path[0].Text {
		t.Errorf("the advice is %+v, and outside the compiler %+v", f.Advice, other.Advice)
	}
}

func TestCompilerHasTheRestOfTheHeap(t *testing.T) {
	compiler := recompiling(record.Python, mib)
	for perStep, wanted := range map[int64]int{6 * mib: 1, 100 * mib: 2} {
		rest := diagnose.Finding{Kind: diagnose.Leak, Pool: record.Heap.OnHost(), Phase: "load", Site: frameIn("/app/train.py", "load"), Bytes: 40 * perStep, BytesPerStep: perStep}
		rest.AddEvidence(diagnose.TotalRise{}, diagnose.FirstTouches{Share: 1})
		growing := []diagnose.Finding{compiler, rest}
		claimRemainder(growing)
		merged := mergeCauses(growing)
		if len(merged) != wanted || wanted == 1 && (merged[0].Site != compiler.Site || merged[0].BytesPerStep != perStep+mib) {
			t.Errorf("with %d bytes a step left over, the findings are %+v", perStep, merged)
		}
	}
}

func TestCompilerHasTheFreedPages(t *testing.T) {
	var all explained
	all.add(recompiling(record.Heap, 6*mib))
	mergeKeptHeap(&all, diagnose.Finding{Kind: diagnose.Fragmented, Pool: record.Heap.OnHost(), Phase: "load", Bytes: 90 * mib, BytesPerStep: 2 * mib})
	if f := all.findings[0]; len(all.findings) != 1 || f.BytesPerStep != 8*mib || f.Bytes != 40*8*mib {
		t.Errorf("the findings are %+v", all.findings)
	}
}
