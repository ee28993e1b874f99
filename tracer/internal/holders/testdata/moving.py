"""Trains without a pause, with tied weights, accumulated gradients, and large logits."""

import ctypes
import threading
import warnings

import torch
from subject import allocator, tell, wait
from torch import nn

warnings.filterwarnings("ignore", "Attempting to run cuBLAS")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
VOCABULARY, WIDTH, LAYERS, TOKENS = (5003, 100, 6, 4099) if DEVICE == "cuda" else (503, 4, 1, 67)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(LAYERS))
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        x = self.embedding.weight[:1].expand(len(tokens), WIDTH) * 2
        for layer in self.layers:
            x = x + layer(x).relu()
        return self.head(x)


def train():
    global logits, loss, recent
    while not stop.is_set():
        for _ in range(3):
            logits = model(tokens)
            loss = logits.log_softmax(-1).sum()
            recent = [loss.detach() * 1]
            loss.backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)
        warm.set()


def sizes(tensors):
    """Returns the sizes of the tensors' blocks, as PyTorch has them."""
    if DEVICE == "cpu":
        return sum(t.nbytes for t in tensors)
    blocks = {b["address"]: b["size"] for s in torch.cuda.memory_snapshot() for b in s["blocks"]}
    return sum(blocks[t.data_ptr()] for t in tensors)


model = Model().to(DEVICE)
optimizer = torch.optim.SGD(model.parameters(), lr=0, momentum=0.9)
tokens = torch.zeros(TOKENS, dtype=torch.long, device=DEVICE)
kept = [torch.ones(1000, device=DEVICE) for _ in range(7)]
stop, warm = threading.Event(), threading.Event()
trainer = threading.Thread(target=train, daemon=True)
trainer.start()
warm.wait()

if DEVICE == "cuda":
    # This memory comes straight from the runtime.
    address = ctypes.c_void_p()
    ctypes.CDLL(None).cudaMalloc(ctypes.byref(address), ctypes.c_size_t(3000))
    storage = torch._C._construct_storage_from_data_pointer(address.value, tokens.device, 3000)
    borrowed = torch.empty(0, dtype=torch.uint8, device=DEVICE).set_(storage)
    del storage

truth = {
    "parameters": sizes(model.parameters()),
    "state": sizes(s["momentum_buffer"] for s in optimizer.state.values()),
    "kept": sizes(kept),
    "logits": TOKENS * VOCABULARY * 4,
}
tell(allocator=allocator() if DEVICE == "cuda" else 0, sizes=truth)

wait()
stop.set()
trainer.join()
model(tokens).sum().backward()
truth["gradients"] = sizes(p.grad for p in model.parameters())
truth["logits"] = sizes([logits])
truth["allocated"] = torch.cuda.memory_allocated()
truth["blocks"] = torch.cuda.memory_stats()["allocation.all.current"]
tell(sizes=truth)
wait()
