"""Fills PyTorch's allocator in many ways, and gives its own account of it.

After a line of input it trains without a break. An argument adds so many small tensors.
"""

import json
import os
import sys
import warnings

import torch
from torch import nn

warnings.filterwarnings("ignore", "Attempting to run cuBLAS|This process .* is multi-threaded")
WIDTH, LAYERS, BATCH = 256, 3, (8, 96)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU())
        self.down = nn.Linear(4 * WIDTH, WIDTH, bias=False)

    def forward(self, x):
        weights = (x @ x.transpose(1, 2)).softmax(-1)
        return x + self.down(self.mlp(weights @ x))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x.sum()


def empty(*sizes, dtype=torch.float32, device="cuda"):
    return torch.empty(sizes, dtype=dtype, device=device)


def expect(path, role, *tensors, filled=True):
    for t in tensors:
        expected[hex(t.untyped_storage().data_ptr())] = {
            "path": path,
            "role": role,
            "shape": list(t.shape) if filled else None,
            "dtype": str(t.dtype).removeprefix("torch.") if filled else None,
        }


def expect_model():
    for name, parameter in model.named_parameters():
        path = "model" + "".join("[*]" if p.isdigit() else "." + p for p in name.split("."))
        expect(path, "parameter", parameter)
        expect(path + ".grad", "gradient", parameter.grad)
        for key in "exp_avg", "exp_avg_sq":
            tensor = optimizer.state[parameter][key]
            expect(f'optimizer.state[*]["{key}"]', "optimizer-state", tensor)


def account():
    def block(b):
        requested = b["requested_size"] if b["state"] == "active_allocated" else 0
        return {"requested_size": requested} | {k: b[k] for k in ("address", "size", "state")}

    keys = ["device", "address", "total_size", "allocated_size", "active_size", "stream"]
    keys += ["segment_type", "segment_pool_id", "is_expandable"]
    return [
        {"blocks": [block(b) for b in s["blocks"]]} | {k: s[k] for k in keys}
        for s in torch.cuda.memory_snapshot()
    ]


expected = {}
model = Model().cuda()
optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
batch = empty(*BATCH, WIDTH).requires_grad_()
model(batch).backward()
optimizer.step()
loss = model(batch)
expect_model()
expect("batch", "other", batch)

DTYPES = """uint8 int8 int16 int32 int64 float16 float32 float64 complex64 complex128 bool bfloat16
    float8_e5m2 float8_e4m3fn float8_e5m2fnuz float8_e4m3fnuz uint16 uint32 uint64"""
typed = [empty(3, 50, dtype=getattr(torch, name)) for name in DTYPES.split()]
expect("typed[*]", "other", *typed)
shaped = [empty(), empty(2, 3, 4, 5, 6), empty(2, 1, 3, 4, 5, 6, 7), empty(30, 20).t()]
expect("shaped[*]", "other", *shaped)
partial = [empty(30, 20)[:4], empty(30, 20)[:, ::2], empty(6, 6)[0].expand(6, 6)]
expect("partial[*]", "other", *partial, filled=False)
with torch.cuda.stream(torch.cuda.Stream()):
    streamed = empty(5, 1 << 18)
expect("streamed", "other", streamed)
far = empty(7, 1000, device=torch.cuda.device_count() - 1)
expect("far", "other", far)
many = [empty(128) for _ in range(int(sys.argv[1]))]
on_host = torch.empty(9, 1000, 1000, dtype=torch.bfloat16)
empty(50, 1 << 18).record_stream(torch.cuda.Stream())

# The fork lives until this process ends, and so closes the pipe.
reading, writing = os.pipe()
if not (fork := os.fork()):
    os.close(writing)
    os.read(reading, 1)
    os._exit(0)

stats = torch.cuda.memory_stats()
truth = {
    "segments": account(),
    "expected": expected,
    "fork": fork,
    "allocated": stats["allocated_bytes.all.current"],
    "reserved": stats["reserved_bytes.all.current"],
    "peak": stats["allocated_bytes.all.peak"],
}
print(json.dumps(truth), "ready", sep="\n", flush=True)
if not sys.stdin.readline():
    sys.exit()
for step in range(sys.maxsize):
    optimizer.zero_grad()
    loss = model(batch)
    loss.backward()
    optimizer.step()
    if step == 2:
        print("training", flush=True)
