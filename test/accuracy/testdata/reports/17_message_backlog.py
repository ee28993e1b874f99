"""Messages are accepted faster than the worker can handle them.

The queue between the two has no limit, so the backlog, here of decoded images, keeps growing.
The cure is a maxsize, which makes the receiver wait.

https://github.com/reddit/baseplate.py/issues/302
"""

import io
import queue
import sys
import threading
import time

from PIL import Image

FIXED = "--fixed" in sys.argv
work_queue = queue.Queue(maxsize=4 if FIXED else 0)
closing = threading.Event()


def worker():
    while (picture := work_queue.get()) is not None:
        picture.resize((32, 32), Image.Resampling.NEAREST)
        closing.wait(0.1)  # The store is slow to take each thumbnail.


message = io.BytesIO()
Image.radial_gradient("L").resize((1024, 768)).convert("RGB").save(message, "JPEG")
thread = threading.Thread(target=worker)
thread.start()

deadline = time.monotonic() + 15
while time.monotonic() < deadline:
    picture = Image.open(io.BytesIO(message.getvalue()))  # culprit
    picture.load()  # culprit
    work_queue.put(picture)
    time.sleep(0.06)
closing.set()
work_queue.put(None)
thread.join()
