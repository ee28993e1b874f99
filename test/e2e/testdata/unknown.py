"""Jobs that no rule knows, and that have no optimizer. The argument picks one."""

import concurrent.futures
import http.server
import queue
import sys
import threading
import time
import urllib.request

import harness
import torch

STEPS = 20
kept = []


def lines():
    """The loop calls nothing."""
    for _ in harness.steps(STEPS):
        batch = torch.ones(2000)
        kept.append(torch.ones(1000))  # lines
        batch = batch * 2


def buffer():
    return torch.ones(1000)  # shared


def collect():
    buffer()


def think():
    end = time.perf_counter() + 0.03
    while time.perf_counter() < end:
        pass


def store():
    kept.append(buffer())


def shared():
    """One function allocates for two phases, and a third phase allocates nothing."""
    for _ in harness.steps(STEPS):
        collect()
        think()
        store()


def epochs():
    """Another thread loops for longer than the job does, and each epoch ends in other work."""

    def monitor():
        while True:
            time.sleep(0.02)

    threading.Thread(target=monitor, daemon=True).start()
    time.sleep(0.1)
    for _ in range(2):
        for _ in range(STEPS // 2):
            collect()
            store()
            think()
        buffer()


def dispatched():
    """A worker of the job's own, which is told what to call."""
    requests = queue.SimpleQueue()
    for _ in range(STEPS):
        for function in collect, think, store:
            requests.put(function)
    while not requests.empty():
        function = requests.get()
        function()


def pooled():
    """The standard library calls the methods, for a driver that only waits."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        futures = [pool.submit(function) for function in (collect, think, store) * STEPS]
        concurrent.futures.wait(futures)


def generate(model):
    for _ in range(20):
        model(torch.ones(256, 256))


def endless():
    model = torch.nn.Linear(256, 256)
    generate(model)
    print("running", flush=True)
    while True:
        generate(model)
        think()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        store()
        self.send_error(404)

    def log_message(self, *_):
        pass


def served():
    """A new thread serves each request."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.HTTPHandler())
    list(map(opener.open, [f"http://127.0.0.1:{server.server_port}"] * STEPS))


globals()[sys.argv[1]]()
harness.finish(STEPS, bytes_per_step=4000)
