"""Keeps a history of small objects in one place, beside a larger dataset that stays as it is."""

import sys
import time

import harness

ENTRIES = 4000


class Monitor:
    def __init__(self):
        self.history = []

    def observe(self, step):
        self.history.extend({"step": step, "loss": i / 3} for i in range(ENTRIES))


dataset = [(i + 1000, str(i)) for i in range(20_000)]
secrets = {"api-token": bytearray(b"sk-not-to-be-recorded")}
monitor = Monitor()
for step in harness.steps(int(sys.argv[1])):
    monitor.observe(step)
    time.sleep(0.2)
harness.finish(int(sys.argv[1]))
