package testenv

import "testing"

// Frameworks returns a CPU build of PyTorch with the Hugging Face Trainer, Lightning, Matplotlib, Arrow and pandas.
func Frameworks(t testing.TB) Torch {
	t.Helper()
	return Torch{
		Python: provisioned(t, "frameworks", "frameworks/bin/python"),
		Env:    []string{"HF_HUB_OFFLINE=1", "HF_HUB_DISABLE_TELEMETRY=1"},
	}
}

// TRL returns a CPU build of PyTorch with TRL and PEFT, which need the long tag.
func TRL(t testing.TB) Torch {
	t.Helper()
	return Torch{
		Python: provisioned(t, "trl", "trl/bin/python"),
		Env:    []string{"HF_HUB_OFFLINE=1", "HF_HUB_DISABLE_TELEMETRY=1"},
	}
}

// Apptainer returns the folder that has Apptainer and mksquashfs, which need the long tag.
func Apptainer(t testing.TB) string {
	t.Helper()
	return provisioned(t, "apptainer", "apptainer/bin")
}

// Jupyter returns a CPU build of PyTorch with ipykernel and jupyter_client.
func Jupyter(t testing.TB) Torch {
	t.Helper()
	return Torch{Python: provisioned(t, "jupyter", "jupyter/bin/python")}
}

// JAX returns a Python with JAX for the CPU, and no PyTorch.
func JAX(t testing.TB) Torch {
	t.Helper()
	return Torch{Python: provisioned(t, "jax", "jax/bin/python")}
}

// Ray returns a CPU build of PyTorch with Ray. Ray may listen on every interface,
// so run it in a network namespace of its own.
func Ray(t testing.TB) Torch {
	t.Helper()
	return Torch{
		Python: provisioned(t, "ray", "ray/bin/python"),
		Env: []string{
			"RAY_USAGE_STATS_ENABLED=0",
			// On Linux too, this makes loopback the node's address, where Ray would look for a route out.
			"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0",
		},
	}
}
