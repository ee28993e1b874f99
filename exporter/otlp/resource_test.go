package otlp

import (
	"testing"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/internal/otlptest"
	"github.com/memphase/memphase/record"
)

func TestRanksOfTwoNodesJoin(t *testing.T) {
	const submitter = "4bf92f3577b34da6a3ce929d0e0e4736"
	receiver := otlptest.Start(t, "grpc")
	for rank, findings := range [][]diagnose.Finding{nil, {leak()}} {
		node := []string{"n1", "n2"}[rank]
		r := report(steps(1, 5), findings...)
		r.Job = record.Job{ID: "id-" + node, Name: "name-" + node, Host: node}
		p := r.Of(&r.Processes[0])
		p.Rank, p.Identity = rank, record.Identity{
			Job: "kubernetes/ml/gpt", JobName: "gpt", Launcher: "kubernetes", Role: "policy", RankFrom: "RANK", WorldSize: 2,
			UID: 1000, InnerPID: 7, ContainerID: "c0ffee", PodUID: "1b4e", PodName: "gpt-" + node, PodNamespace: "ml",
			TraceParent: "00-" + submitter + "-00f067aa0ba902b7-01",
		}
		p.Observed.Timeline.Count = 0 // One that is made by hand has no past for a ledger to compare with.
		p.Observed.Readings.Add(record.Reading{Time: at(0.5), Scope: record.GPUScope, Subject: "GPU-" + node, Total: 900, Lines: record.Amounts{record.Traced: 700}})
		newRig(t, receiver).finish(r)
	}

	spans := receiver.Spans()
	for _, s := range spans {
		includes(t, s.Attributes, otlptest.Attributes{"memphase.job": "kubernetes/ml/gpt", "memphase.role": "policy"})
		includes(t, s.Resource, otlptest.Attributes{"service.name": "gpt"})
	}
	roots := spans.Named("steps")
	equal(t, "links", [][]string{roots[0].Links, roots[1].Links}, [][]string{{submitter}, {submitter}})
	equal(t, "ranks with errors", values(spans.Errors(), "memphase.rank"), []any{int64(1), int64(1), int64(1), int64(1)})
	includes(t, spans.Errors()[0].Resource, otlptest.Attributes{
		"host.name": "n2", "process.pid": int64(4007), "process.vpid": int64(7), "process.real_user.id": int64(1000),
		"container.id": "c0ffee", "k8s.pod.uid": "1b4e", "k8s.pod.name": "gpt-n2", "k8s.namespace.name": "ml",
		"memphase.gpu.uuid": "GPU-n2", "memphase.rank.source": "RANK", "memphase.world_size": int64(2),
		"memphase.allocation": nil, "memphase.worker": nil,
	})
}
