"""A store that keeps nothing raises one shared exception object on every lookup.

Each raise lengthens that object's traceback, which keeps the callers' frames and their local
variables. The cure is to raise a new exception each time.

https://github.com/ipython/ipython/pull/8017
"""

import json
import sys
import time

FIXED = "--fixed" in sys.argv
NOT_STORED = KeyError("results are not stored")


class NullStore:
    def get(self, task):
        if FIXED:
            raise KeyError("results are not stored")
        raise NOT_STORED  # culprit


def handle(store, message):
    request = json.loads(message)  # culprit
    try:
        return store.get(request["task"])  # culprit
    except KeyError:
        return sum(request["features"])


store = NullStore()
features = json.dumps([index / 8 for index in range(2000)])
for poll in range(100):
    for task in range(poll * 25, (poll + 1) * 25):
        message = f'{{"task": {task}, "features": {features}}}'  # culprit
        result = handle(store, message)  # culprit
    time.sleep(0.14)
print("last result", result)
