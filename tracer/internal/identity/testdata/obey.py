"""Runs each line of its input, and then prints its PID. A child takes over until it ends."""

import os
import signal
import subprocess
import sys


def fork() -> None:
    if os.fork():
        os.wait()


def spawn(**variables: str) -> None:
    subprocess.run([sys.executable, __file__], env=os.environ | variables, check=False)


signal.signal(signal.SIGPIPE, signal.SIG_DFL)
print(os.getpid(), flush=True)
for line in sys.stdin:
    exec(line)
    print(os.getpid(), flush=True)
