"""Lets a test pace a job, and learn what the job knows of itself.

A job pauses before each step that $PAUSES lists, until it gets a line of input.
Its last line of output is JSON.
"""

import json
import os
import sys

PAUSES = [int(step) for step in os.environ.get("PAUSES", "").split(",") if step]


def steps(count, on_attach=lambda: None):
    for step in range(count):
        if step in PAUSES:
            print(f"paused before {step}", flush=True)
            if not sys.stdin.readline():
                sys.exit("the test has gone")
            if step == PAUSES[0]:
                on_attach()
        yield step


def finish(count, **facts):
    """Reports the steps since the first pause, which is when tests attach."""
    print(json.dumps({"steps": count - min(PAUSES, default=0), **facts}), flush=True)
