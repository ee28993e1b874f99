"""Process groups are made for every resharding, and dropped but not destroyed.

torch.distributed keeps each group in its registry, with its threads, sockets and
buffers. The fix is destroy_process_group. After Megatron-LM#6897.
"""

import os

import torch
import torch.distributed as dist
from scenario import Scenario
from torch import Tensor, nn

WIDTH = 64


def fit(model: nn.Module, optimizer: torch.optim.Optimizer, inputs: Tensor) -> None:
    loss = (model(inputs) - inputs).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def reshard(model: nn.Module, shards: int, *, fixed: bool) -> None:
    weights = nn.utils.parameters_to_vector(model.parameters()).detach()
    for shard in weights.tensor_split(shards):
        group = dist.new_group()  # culprit
        dist.broadcast(shard, src=0, group=group)
        if fixed:
            dist.destroy_process_group(group)


def main() -> None:
    scenario = Scenario(__doc__)
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(WIDTH, 128), nn.ReLU(), nn.Linear(128, WIDTH))
    optimizer = torch.optim.AdamW(model.parameters())
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    shards = scenario.about(12)

    print("ready", flush=True)
    for _ in scenario.paced(40, 10):
        fit(model, optimizer, torch.randn(64, WIDTH))
        reshard(model, shards, fixed=scenario.healthy)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
