"""Copies its model after eight seconds, for a moving average, and runs out of a GPU of 1,024 MiB.

The copy fits in the cache, and has the sizes of the gradients. Attach under a budget of 0.1%.
"""

import copy
import time

import torch


class Trainer:
    def __init__(self):
        layers = [torch.nn.Linear(2048, 2048, bias=False, device="cuda") for _ in range(11)]
        self.model = torch.nn.Sequential(*layers)
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.average = None

    def train_step(self):
        self.model(torch.empty(64, 2048, device="cuda")).sum().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def fit(self):
        start = time.monotonic()
        while True:
            if self.average is None and time.monotonic() - start > 8:
                self.average = copy.deepcopy(self.model)
            self.train_step()
            time.sleep(0.02)


torch.set_num_threads(1)
trainer = Trainer()
try:
    trainer.fit()
finally:
    time.sleep(1)
