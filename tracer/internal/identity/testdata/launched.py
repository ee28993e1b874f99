"""Prints the PIDs of what a launcher has started, and waits for the end of its input."""

import multiprocessing
import os
import sys


def rank() -> None:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        os.write(1, f"{os.environ['RANK']} {os.getpid()} {pool.apply(os.getpid)}\n".encode())
        sys.stdin.read()


def driver(folder: str) -> None:
    import ray  # type: ignore[import-not-found]

    class Policy:
        def become(self, rank: int) -> int:
            os.environ["RANK"] = str(rank)
            return os.getpid()

    context = ray.init(
        num_cpus=1, object_store_memory=80 << 20, include_dashboard=False, _temp_dir=folder
    )
    # The first takes a worker that is older than the job, and the second needs a new one.
    actor = ray.remote(Policy)
    actors = [actor.remote(), actor.options(runtime_env={"env_vars": {"OTHER": "1"}}).remote()]
    pids = ray.get([a.become.remote(i) for i, a in enumerate(actors)])
    session = os.path.basename(context.address_info["session_dir"]).removeprefix("session_")
    print(session, ray.get_runtime_context().get_job_id(), os.getpid(), *pids, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    if len(sys.argv) > 1:
        driver(sys.argv[1])
    else:
        rank()
