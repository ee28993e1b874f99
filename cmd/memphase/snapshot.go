package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/memphase/memphase/exporter/json"
	"github.com/memphase/memphase/exporter/torch"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/tracer"
)

func newSnapshotCommand() *cobra.Command {
	var out outputFlags
	cmd := &cobra.Command{
		Use:   "snapshot [flags] PID",
		Short: "Show what PyTorch's CUDA allocator holds now",
		Long: "Show the segments, blocks, streams and pools of PyTorch's CUDA allocator in a running\n" +
			"process, with each block's holder, role and shape. Its memory is only read: it gets no\n" +
			"probe, and is never paused. Your own process needs no root. --format torch writes\n" +
			"PyTorch's snapshot pickle, for its viewer.",
		Example: "  memphase snapshot 4007\n  memphase snapshot -o job.pickle 4007",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return misuse("snapshot needs one PID: look the job up with nvidia-smi or pgrep -f")
			}
			pid, err := parsePID(args[0])
			if err != nil {
				return err
			}
			if err := out.check(); err != nil {
				return misuse("%w", err)
			}
			if err := out.checkFree(); err != nil {
				return err
			}
			tracer.LeaveJobLimit([]int{pid}, nil)
			snapshot, err := tracer.Snapshot(cmd.Context(), pid, phase.IsOwnFile)
			if err != nil {
				return err
			}
			return out.deliver(func(w io.Writer) error {
				switch out.format {
				case "json":
					return json.WriteSnapshot(w, snapshot)
				case "torch":
					// The pickle has no place for them.
					for _, note := range snapshot.Notes {
						say(note)
					}
					return torch.WriteSnapshot(w, snapshot)
				default:
					return out.style().WriteSnapshot(w, snapshot)
				}
			})
		},
	}
	out.register(cmd.Flags(), "text", "json", "torch")
	return cmd
}
