//go:build long

package e2e_test

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestLoopsInNotebook(t *testing.T) {
	const setUp = `import time, torch
model = torch.nn.Linear(256, 256)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model(torch.ones(256)).sum().backward(); optimizer.step()
kept = []`
	const loop = `for step in range(STEPS):
    output = model(torch.ones(1024, 256))
    kept.append(output.detach().clone())
    UPDATE
    time.sleep(0.05)`
	for name, update := range map[string]string{"training": "output.sum().backward(); optimizer.step()", "inference": "del output"} {
		t.Run(name, func(t *testing.T) {
			const steps = 160
			k := startKernel(t)
			k.run(setUp)
			tracer, recording := k.attach()
			// A loop in which a process is first seen may be half way through a step.
			k.run("time.sleep(0.2)")
			cell := k.run(strings.NewReplacer("STEPS", strconv.Itoa(steps), "UPDATE", update).Replace(loop))
			tracer.awaitOutput("is held by kept[*]")
			later := k.run("extra = torch.ones(8, 2**18); time.sleep(0.2)")
			tracer.await("the idle kernel was searched", func() bool {
				time.Sleep(time.Second / 4)
				return tensorsByHolder(readReport(t, recording).main(t).Holders)["extra"] == 8
			})
			tracer.signal(os.Interrupt)
			tracer.wantStatus(0)

			r := readReport(t, recording)
			i := slices.IndexFunc(r.Findings, func(f finding) bool { return f.Site.File == cell && f.Site.Line == 3 })
			if i < 0 || !strings.HasPrefix(r.Findings[i].Holder, "kept[*]") {
				t.Fatalf("the findings are %+v", r.Findings)
			}
			wantText(t, &memphase(t, "report", recording).wantStatus(0).stdout, cell+":3", "kept.append(output.detach().clone())")
			p, f := r.main(t), r.Findings[i]
			if name == "inference" {
				p.wantPhases(t, cell, later)
			} else if p.Steps != steps || p.StepSource != "the loop at "+cell+":1" || f.Kind != "leak" || f.BytesPerStep != 1<<20 {
				t.Errorf("%d steps from %s, with %+v", p.Steps, p.StepSource, f)
			}
		})
	}
}
