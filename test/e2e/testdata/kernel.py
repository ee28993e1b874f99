"""Starts a Jupyter kernel, prints its PID, and runs each line of input as a cell, which is JSON.

It answers each with the cell's number, whether it has failed, and what it has printed.
"""

import json
import sys

from jupyter_client import KernelManager

manager = KernelManager(transport="ipc", ip=sys.argv[1] + "/kernel")
manager.start_kernel()
try:
    client = manager.client()
    client.start_channels()
    client.wait_for_ready()
    print(manager.provisioner.pid, flush=True)
    for line in sys.stdin:
        printed = []

        def hear(message, printed=printed):
            printed.append(message["content"].get("text", ""))

        reply = client.execute_interactive(**json.loads(line), output_hook=hear)["content"]
        answer = {"number": reply["execution_count"], "failed": reply["status"] != "ok"}
        print(json.dumps({**answer, "printed": "".join(printed)}), flush=True)
finally:
    manager.shutdown_kernel()
