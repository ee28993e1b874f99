"""A dataset that keeps every sample, in the loader's worker."""

import harness
import torch
from torch.utils.data import DataLoader, Dataset

BATCHES, BATCH, FEATURES = 60, 8, 1024


class Samples(Dataset):
    def __init__(self):
        self.seen = []

    def __len__(self):
        return BATCHES * BATCH

    def __getitem__(self, _):
        self.seen.append(torch.randn(FEATURES))  # sample
        return self.seen[-1]


model = torch.nn.Linear(FEATURES, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for batch in DataLoader(Samples(), BATCH, num_workers=1, multiprocessing_context="fork"):
    model(batch).sum().backward()
    optimizer.step()
harness.finish(BATCHES, bytes_per_step=BATCH * FEATURES * 4)
