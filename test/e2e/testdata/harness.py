"""Lets a test pace a job, and learn what the job knows of itself.

A job pauses before each step that $PAUSES lists, until it gets a line of input.
It sleeps for $STEP_SECONDS in each, so that there is time for a census. Its last line
of output is JSON.
"""

import json
import os
import sys
import time

STEP_SECONDS = float(os.environ.get("STEP_SECONDS", 0))
PAUSES = [int(step) for step in os.environ.get("PAUSES", "").split(",") if step]


def steps(count, on_attach=lambda: None):
    for step in range(count):
        if step in PAUSES:
            print(f"paused before {step}", flush=True)
            if not sys.stdin.readline():
                sys.exit("the test has gone")
            if step == PAUSES[0]:
                on_attach()
        if STEP_SECONDS:
            time.sleep(STEP_SECONDS)
        yield step


def finish(count, **facts):
    """Reports the steps since the first pause, which is when tests attach."""
    # Names are read from the living process, and some jobs take only a millisecond.
    time.sleep(0.1)
    print(json.dumps({"steps": count - min(PAUSES, default=0), **facts}), flush=True)
