"""Native code takes an aligned buffer for every transfer, and never frees it.

No Python object or tensor owns these buffers, so neither tracemalloc nor PyTorch's
profiler sees them. The fix is to free each one. After DeepSpeed#6630.
"""

import ctypes
import mmap

import torch
from scenario import MIB, Scenario
from torch import Tensor, nn

WIDTH = 64
libc = ctypes.CDLL(None)


def fit(model: nn.Module, optimizer: torch.optim.Optimizer, inputs: Tensor) -> None:
    loss = (model(inputs) - inputs).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def swap_out(model: nn.Module, block: int, *, fixed: bool) -> None:
    """Stages each parameter in a padded, page-aligned block, as direct I/O requires."""
    for parameter in model.parameters():
        buffer = ctypes.c_void_p()
        if libc.posix_memalign(ctypes.byref(buffer), mmap.PAGESIZE, block):  # culprit
            raise MemoryError
        ctypes.memset(buffer, 0, block)
        ctypes.memmove(buffer, parameter.data_ptr(), parameter.nbytes)
        if fixed:
            libc.free(buffer)


def main() -> None:
    scenario = Scenario(__doc__)
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(WIDTH, 128), nn.ReLU(), nn.Linear(128, WIDTH))
    optimizer = torch.optim.AdamW(model.parameters())
    block = scenario.about(MIB)

    print("ready", flush=True)
    for _ in scenario.paced(50, 10):
        fit(model, optimizer, torch.randn(64, WIDTH))
        swap_out(model, block, fixed=scenario.healthy)


if __name__ == "__main__":
    main()
