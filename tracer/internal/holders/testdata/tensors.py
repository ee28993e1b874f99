"""Holds tensors and arrays in every way that PyTorch and NumPy can."""

import gc
import mmap

import numpy as np
import torch
from subject import allocator, note, tell, wait
from torch import nn
from torch.utils.checkpoint import checkpoint

gc.disable()
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
N = 5


def noted(form, tensor):
    storage = tensor.untyped_storage()
    note(form, storage.data_ptr(), storage.nbytes(), f"{tensor.device.type}-tensor")
    return tensor


def fresh(form):
    return noted(form, torch.ones(8, 16, device=DEVICE))


def array(form):
    data = np.ones((30, 50), order="F")
    note(form, data.ctypes.data, data.nbytes)
    return data


class Worker:
    def __init__(self):
        deep = nn.Sequential(nn.Sequential(nn.Sequential(nn.Linear(16, 16))))
        self.model = nn.Sequential(nn.Linear(16, 16), deep, nn.Linear(16, 1)).to(DEVICE)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1, momentum=0.9)


class Meter:
    total_loss = 0


class Batch:
    def __init__(self):
        self.loss = (weight * fresh("graph in a cycle")).sum()
        self.meta = {"batch": self}


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(fresh("custom function"))
        ctx.extra = fresh("custom function")
        return x * 2


worker = Worker()
worker.model(torch.ones(8, 16, device=DEVICE)).sum().backward()
worker.optimizer.step()
for p in worker.model.parameters():
    noted("parameters", p)
    noted("gradients", p.grad)
    noted("optimizer", worker.optimizer.state[p]["momentum_buffer"])
del p

weight = torch.ones(8, 16, device=DEVICE, requires_grad=True)
meter, views, customs, leaves, checkpoints, storages = Meter(), [], [], [], [], []
worker.model[0].history = []
for _ in range(N):
    loss = (weight * fresh("graph")).sum()
    meter.total_loss = meter.total_loss + loss
    views.append(fresh("view")[3, 1:])
    customs.append(Scale.apply(weight).sum())
    leaves.append((fresh("leaf").requires_grad_() + 1).sum())
    checkpoints.append(
        checkpoint(torch.mul, weight, fresh("checkpoint"), use_reentrant=False).sum()
    )
    storages.append(fresh("storage").untyped_storage())
    worker.model[0].history.append(fresh("in a module"))
    Batch()
del loss

slices = [array("array view")[2:5] for _ in range(N)]
borrowed = [torch.from_numpy(array("from_numpy")) for _ in range(N)]
exported = [noted("numpy()", torch.ones(99)).numpy() for _ in range(N)]
boxed = np.empty(2, dtype=object)
boxed[1] = fresh("object array")
shared = [torch.ones(1000).share_memory_() for _ in range(N)]
for tensor in shared:
    note("shared", tensor.data_ptr(), tensor.nbytes, "shm")
del tensor
mapping = memoryview(mmap.mmap(-1, 8192))
note("mapping", np.frombuffer(mapping, dtype="u1").ctypes.data, 8192, "mmap")
tell(allocator=allocator() if DEVICE == "cuda" else 0)
wait()
