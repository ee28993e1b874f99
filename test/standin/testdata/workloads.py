"""Runs the named workloads on CUDA PyTorch. Any failure is an exception."""

import os
import sys

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

MIB = 1 << 20


def block(mib, device="cuda"):
    return torch.empty(mib * MIB, dtype=torch.uint8, device=device)


def driver_used(device=0):
    free, total = torch.cuda.mem_get_info(device)
    return total - free


def fit(model, batch, **options):
    optimizer = torch.optim.AdamW(model.parameters(), **options)
    for _ in range(2):
        loss = model(batch).float().sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()


def encoder():
    layer = nn.TransformerEncoderLayer(256, 4, batch_first=True)
    return nn.TransformerEncoder(layer, 2).cuda()


def accounting():
    tensor = block(100)
    assert torch.cuda.memory_allocated() == 100 * MIB
    assert driver_used() == torch.cuda.memory_reserved() >= 100 * MIB
    del tensor
    torch.cuda.empty_cache()
    assert driver_used() == 0


def out_of_memory():
    """Expects STANDIN_MB=1024."""
    held = []
    try:
        while len(held) < 10:
            held.append(block(300))
    except torch.cuda.OutOfMemoryError:
        pass
    assert len(held) == 3
    held.clear()
    torch.cuda.empty_cache()
    block(900)


def pinned():
    assert not torch.ones(1000).is_pinned()
    tensor = torch.ones(1000).pin_memory()
    assert tensor.is_pinned()
    tensor.to("cuda", non_blocking=True)


def loader():
    data = TensorDataset(torch.ones(64, 1000))
    for (batch,) in DataLoader(data, 8, num_workers=2, pin_memory=True):
        assert batch.is_pinned()
        batch.cuda(non_blocking=True)


def training():
    model = nn.Sequential(nn.Embedding(5000, 64), nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10))
    fit(model.cuda(), torch.randint(5000, (8, 1024), device="cuda"))


def transformer():
    batch = torch.randn(8, 128, 256, device="cuda")
    fit(encoder(), batch)
    fit(encoder().bfloat16(), batch.bfloat16(), fused=True)
    checkpoint(encoder(), batch, use_reentrant=False).sum().backward()


def mixed_precision():
    model = nn.Linear(64, 64).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    scaler = torch.amp.GradScaler()
    with torch.autocast("cuda"):
        loss = model(torch.randn(8, 64, device="cuda")).sum()
    scaler.scale(loss).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1)
    scaler.step(optimizer)
    scaler.update()


def convolution():
    torch.backends.cudnn.enabled = False
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16))
    fit(model.cuda(), torch.randn(4, 3, 32, 32, device="cuda"))


def streams():
    stream = torch.cuda.Stream()
    block(1).record_stream(stream)
    with torch.cuda.stream(stream):
        block(1)


def two_devices():
    """Expects STANDIN_GPUS=2."""
    before = driver_used(0)
    tensor = block(64, "cuda:1")
    assert (driver_used(0), driver_used(1)) == (before, 64 * MIB)
    tensor.to("cuda:0")


def copies():
    """Expects STANDIN_COPY=4096."""
    assert torch.ones(1024).cuda().cpu().sum() == 1024
    assert torch.ones(1025).cuda().cpu().sum() == 0


def data_parallel():
    """Expects STANDIN_COPY=4096, for DDP sends its bucket sizes through the device."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    model = nn.parallel.DistributedDataParallel(nn.Linear(64, 64).cuda())
    fit(model, torch.randn(4, 64, device="cuda"))
    torch.distributed.destroy_process_group()


def receive(pipe):
    pipe.send(driver_used())
    tensor = pipe.recv()
    pipe.send((tensor.is_cuda, tensor.numel(), torch.cuda.memory_reserved(), driver_used()))
    del tensor
    pipe.recv()


def sent_tensor():
    """Expects STANDIN_STATE and STANDIN_CONTEXT_MB=100."""
    tensor = block(40)
    alone = driver_used()
    assert alone == torch.cuda.memory_reserved() + 100 * MIB
    context = torch.multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    receiver = context.Process(target=receive, args=(theirs,), daemon=True)
    receiver.start()
    theirs.close()
    assert ours.recv() == alone + 100 * MIB
    ours.send(tensor)
    assert ours.recv() == (True, 40 * MIB, 0, alone + 100 * MIB)
    ours.send(None)
    receiver.join()
    assert (receiver.exitcode, driver_used()) == (0, alone)


def renumbered():
    """Expects STANDIN_GPUS=3, and a CUDA_VISIBLE_DEVICES that names the last and the first."""
    devices = [torch.cuda.get_device_properties(i) for i in range(torch.cuda.device_count())]
    assert [(d.pci_bus_id, str(d.uuid)[:2]) for d in devices] == [(2, "03"), (0, "01")]


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
