"""Jobs on which probes cost much, or nothing.

usage: costly.py KIND SECONDS
"""

import mmap
import sys
import threading
import time

import harness

KIND, SECONDS = sys.argv[1], float(sys.argv[2])
PAGES = 16 * mmap.PAGESIZE
kept = []


def map_pages():
    for _ in range(2000):
        with mmap.mmap(-1, PAGES, flags=mmap.MAP_PRIVATE) as pages:
            pages[0] = 1


def hand_over():
    """Another thread unmaps this one, and the next is resized."""
    closer = threading.Thread(target=mmap.mmap(-1, PAGES, flags=mmap.MAP_PRIVATE).close)
    closer.start()
    closer.join()
    with mmap.mmap(-1, PAGES, flags=mmap.MAP_PRIVATE) as pages:
        pages.resize(2 * PAGES)


def keep_pages():
    kept.append(mmap.mmap(-1, PAGES, flags=mmap.MAP_PRIVATE))  # pages
    kept[-1].write(bytes(PAGES))


def tokenize():
    for _ in range(200_000):
        bytearray(600)


def remember():
    for _ in range(400):
        kept.append(b"x" * len(KIND) * 150)  # blocks


def make_tensors(count, device):
    for _ in range(count):
        torch.empty(64, device=device)


def load():
    for _ in torch.utils.data.DataLoader(range(8), num_workers=2, collate_fn=collate):
        optimizer.step()


def collate(batch):
    make_tensors(5000, "cpu")
    return batch


def wait_for_gpu():
    for _ in range(100):
        ones.neg_()
    make_tensors(3000, "cuda")
    torch.cuda.synchronize()
    optimizer.step()


if KIND in ("loader", "waits"):
    import torch

    torch.set_num_threads(1)
    ones = torch.ones(8, device="cuda" if KIND == "waits" else "cpu")
    optimizer = torch.optim.SGD([torch.nn.Parameter(ones.clone())], lr=0.0)

start = time.monotonic()
for step in harness.steps(1 << 30):
    if KIND == "mappings":
        map_pages()
        hand_over()
        keep_pages()
        time.sleep(0.01)
    elif KIND == "mallocs":
        tokenize()
        remember()
        time.sleep(0.01)
    elif KIND == "loader":
        load()
    else:
        wait_for_gpu()
    if time.monotonic() - start > SECONDS:
        harness.finish(step + 1, bytes_per_step=PAGES if KIND == "mappings" else 400 * 1100)
        break
