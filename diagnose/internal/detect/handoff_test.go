package detect

import (
	"testing"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

func TestQueuedWorkIsTheLaterLines(t *testing.T) {
	main := frameIn("/app/train.py", "main")
	woken := record.Frame{Function: &record.Function{Kind: record.NativeCode, Name: record.WokenBy}}
	leak := func(line int, key string, perStep int64) diagnose.Finding {
		site := main
		site.Line = line
		path := []record.Link{{Text: "history", Container: "list", Length: 400}, {Text: "[*]"}, {Text: key}}
		return diagnose.Finding{
			Kind: diagnose.Leak, Pool: record.Heap.OnHost(), Stack: &record.Stack{Frames: []record.Frame{woken, site}}, Site: site, BytesPerStep: perStep,
			Holders: []diagnose.Holder{{Holder: record.Holder{Kind: record.ByReference, Path: path}}},
		}
	}
	for key, wanted := range map[string]int{`["hidden"]`: 17, `["batch"]`: 16} {
		growing := []diagnose.Finding{leak(16, key, 3*mib), leak(17, `["hidden"]`, mib)}
		followHandoffs(growing)
		if f := mergeCauses(growing)[0]; f.Site.Line != wanted || f.BytesPerStep != 4*mib {
			t.Errorf("if the first line's blocks are in %s, the finding is %+v", key, f)
		}
	}
}
