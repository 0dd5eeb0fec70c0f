"""Measures the time and memory of each route and command, on datasets of 128 x 128 slices.

Prints one Markdown table row per operation, with one column per dataset size.

Usage: python -m benchmarks.routes [SLICE_COUNT ...]
"""

import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from tests.support.factories import (
    create_random_box,
    create_speckle_image,
    format_dota_line,
    write_image,
    write_text,
    zip_directory,
)
from tests.support.servers import SARSYNTH, Service, build_environment, start_service

_BOXES_PER_SLICE = 3
_TAGGED_SLICE_COUNT = 10
_MEMORY_POLL_INTERVAL_SECONDS = 0.1

Operation = Callable[[], object]


def write_slices(directory: Path, slice_count: int) -> Path:
    """Write a DOTA dataset with every fifth slice in the test split, and return `directory`."""
    rng = np.random.default_rng(0)
    tag_rows = ["file,tags"]
    for index in range(slice_count):
        boxes = [create_random_box(rng) for _ in range(_BOXES_PER_SLICE)]
        split_directory = directory / ("train" if index % 5 else "test")
        pixels = create_speckle_image(boxes, 128, 128, seed=index)
        write_image(split_directory / f"images/{index}.png", pixels)
        write_text(split_directory / f"labelTxt/{index}.txt", "".join(map(format_dota_line, boxes)))
        if index < _TAGGED_SLICE_COUNT:
            tag_rows.append(f"{index}.png,{'ab'[index % 2]}")
    write_text(directory / "tags.csv", "\n".join(tag_rows))
    return directory


def iter_operations(
    api: Service, data_directory: Path, slice_count: int
) -> Iterator[tuple[str, Operation]]:
    """Yield named operations. Call each before requesting the next, which may depend on it."""

    def send_request(method: str, path: str, body: object = None) -> None:
        api.request(method, path, json=body).raise_for_status()

    def submit_and_cancel(route: str, body: dict[str, object]) -> None:
        send_request("POST", f"{api.submit_job(f'/v1/{route}', **body)}/cancel")

    yield "upload", partial(api.upload, zip_directory(data_directory))
    dataset_id = api.get("/v1/datasets?limit=1").json()["items"][0]["id"]
    dataset_path = f"/v1/datasets/{dataset_id}"
    source = {"dataset_id": dataset_id}

    subpaths = ["report", "samples", "samples?sort=clarity", "samples/3/image", "sheet"]
    subpaths += [f"export?format={name}" for name in ("dota", "yolo-obb", "coco", "voc")]
    for subpath in subpaths:
        yield subpath, partial(send_request, "GET", f"{dataset_path}/{subpath}")
    edits = {"decisions": [{"sample": 1, "keep": False}]}
    yield "edits", partial(send_request, "POST", f"{dataset_path}/edits", edits)

    for route, body in {
        "filterings": source | {"reference_dataset_id": dataset_id},
        "scorings": source | {"steps": ["clarity"]},
        "slicings": source,
        "taggings": source,
    }.items():
        yield f"{route}, to the end", partial(api.run_job, f"/v1/{route}", **body)
    for route, body in {
        "generations": {"model": "ships", "layouts_from": source, "count": slice_count},
        "trainings": source | {"name": "benchmark"},
        "augmentations": source,
        "evaluations": source | {"controls": ["flip"]},
    }.items():
        yield f"{route}, accepted and canceled", partial(submit_and_cancel, route, body)

    env = build_environment(api.home, url=api.base_url)
    run_command = partial(subprocess.run, env=env, check=True, capture_output=True)
    convert_arguments = ["convert", data_directory, "--out", data_directory.with_name("out")]
    for arguments in (["--help"], ["jobs"], convert_arguments):
        yield f"sarsynth {arguments[0]}", partial(run_command, [*SARSYNTH, *arguments])
    yield "delete", partial(send_request, "DELETE", dataset_path)


def measure_operation(operation: Operation) -> str:
    """Return the wall time and the largest RSS increase of any child process, as a table cell."""
    initial_rss_by_pid: dict[int, int] = {}
    rss_increases = [0]
    finished = threading.Event()

    def poll_memory() -> None:
        while not finished.is_set():
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    rss = process.memory_info().rss
                    rss_increases.append(rss - initial_rss_by_pid.setdefault(process.pid, rss))
            finished.wait(_MEMORY_POLL_INTERVAL_SECONDS)

    threading.Thread(target=poll_memory, daemon=True).start()
    start_time = time.perf_counter()
    operation()
    finished.set()
    return f"{time.perf_counter() - start_time:.2f} s, {max(rss_increases) / 1e6:.0f} MB"


def warm_up_workers(api: Service) -> None:
    """Run a job on each queue, so that the measurements exclude the workers' imports."""
    request = {"boxes": [], "width": 64, "height": 64, "steps": 1, "guidance": 1}
    api.run_job("/v1/generations", **request, count=1)  # interactive queue
    api.run_job("/v1/generations", **request, count=300)  # long queue


def main(slice_counts: list[int]) -> None:
    """Measure every operation on a new service for each dataset size, and print the table."""
    cells_by_operation = defaultdict(list)
    for slice_count in slice_counts:
        with tempfile.TemporaryDirectory() as root, start_service(Path(root, "home")) as api:
            data_directory = write_slices(Path(root, "data"), slice_count)
            warm_up_workers(api)
            for name, operation in iter_operations(api, data_directory, slice_count):
                cells_by_operation[name].append(measure_operation(operation))
    for name, cells in cells_by_operation.items():
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or [100, 10_000])
