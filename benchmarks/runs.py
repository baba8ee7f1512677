"""Running many independent jobs, resumably."""

import argparse
import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path


def parser(description: str | None, name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default=f"runs/{name}", help="run again to resume")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    return parser


def mnist_parser(description: str | None, name: str) -> argparse.ArgumentParser:
    options = parser(description, name)
    options.add_argument("--mnist", default="", help="folder of IDX files; empty downloads them")
    return options


def run_all(work: Callable[..., dict], jobs: Sequence[tuple], given: argparse.Namespace) -> list:
    """The result of `work(*job)` for each job. Each is kept in runs.jsonl as it arrives."""
    given.out.mkdir(parents=True, exist_ok=True)
    with (given.out / "runs.jsonl").open("a+") as file:
        file.seek(0)
        done = {tuple(line["job"]): line for line in map(json.loads, file)}
        pool = ProcessPoolExecutor(given.workers)
        try:
            started = {pool.submit(work, *job): job for job in jobs if job not in done}
            for future in as_completed(started):
                job = started[future]
                done[job] = {"job": job} | future.result()
                print(json.dumps(done[job]), file=file, flush=True)
        finally:
            pool.shutdown(cancel_futures=True)  # after an error, nobody would keep their results
    return [done[job] for job in jobs]
