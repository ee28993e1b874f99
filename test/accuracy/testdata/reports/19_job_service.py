"""A service makes a child logger for each job it handles.

The logging module registers every named logger for the life of the process. The cure is one
logger, with the job's name passed through an adapter.

https://github.com/DIRACGrid/DIRAC/issues/5280
"""

import logging
import sys
import time

FIXED = "--fixed" in sys.argv
logging.basicConfig(level=logging.WARNING)
service_log = logging.getLogger("scheduler")


def handle(job):
    name = f"job-{job:012d}"  # culprit
    if FIXED:
        log = logging.LoggerAdapter(service_log, {"job": name})
    else:
        log = service_log.getChild(name)  # culprit
    log.info("state updated")  # culprit


BATCH = 2500
for poll in range(100):
    for job in range(poll * BATCH, (poll + 1) * BATCH):
        handle(job)  # culprit
    time.sleep(0.13)
print("handled", job + 1, "jobs")
