"""Trains near the limit, and after a line of input copies its model into the allocator's cache."""

import copy
import select
import sys
import time

import harness
import torch


class Trainer:
    def __init__(self):
        layers = (torch.nn.Linear(2048, 2048, bias=False, device="cuda") for _ in range(8))
        self.model, self.average = torch.nn.Sequential(*layers), None
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.0)

    def start_averaging(self):
        self.average = copy.deepcopy(self.model)  # copy

    def learn(self):
        for _ in range(2000):
            torch.empty(512, dtype=torch.uint8, device="cuda")
        self.model(torch.empty(8, 2048, device="cuda")).sum().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


def main():
    trainer = Trainer()
    trainer.learn()
    # No new segment has room, and the gradients have left theirs in the cache.
    filler = torch.empty(torch.cuda.mem_get_info()[0] - (8 << 20), dtype=torch.uint8, device="cuda")
    try:
        for _ in harness.steps(1 << 30):  # steps
            if select.select([sys.stdin], [], [], 0)[0]:
                trainer.start_averaging()
            trainer.learn()
            time.sleep(0.005)
    except torch.OutOfMemoryError:
        harness.finish(0, live=sum(p.nbytes for p in trainer.average.parameters()))
        # The failure's search needs the job alive.
        time.sleep(2)
        del filler
        raise


main()
