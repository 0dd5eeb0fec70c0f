"""Measures the service's latency per generation, and the speedup from a second worker."""

import os
import statistics
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from benchmarks.speed.compact import BOXES
from benchmarks.speed.timing import DEVICE, measure_seconds, print_comparison
from sarsynth.core.diffusion.card import STARTERS_DIRECTORY, GeneratorCard
from sarsynth.core.diffusion.pipeline import DiffusionPipeline
from sarsynth.core.diffusion.slice_request import SliceRequest
from tests.support.servers import SARSYNTH, Service, build_environment, run_process, start_service

REQUEST = {"boxes": list(map(asdict, BOXES)), "prompt": "road", "seed": 0}
SHARD_COUNT = 2
SLICES_PER_SHARD = 22


def generate_through_api(api: Service) -> None:
    """Generate one slice, and download its image."""
    api.get(api.run_job("/v1/generations", **REQUEST)["slices"][0]["image_url"]).raise_for_status()


def measure_overhead(home: Path) -> None:
    """Compare one generation through the API with a direct call, after a warm-up of each."""
    card = GeneratorCard.read(STARTERS_DIRECTORY / "vehicles")
    pipeline = DiffusionPipeline.load(STARTERS_DIRECTORY / "vehicles", DEVICE)

    def generate_directly() -> None:
        pipeline.generate(SliceRequest(512, 512, BOXES, ("road",)), 0, card.steps, card.guidance)

    with start_service(home) as api:
        duration_pairs = [
            (measure_seconds(lambda: generate_through_api(api)), measure_seconds(generate_directly))
            for _ in range(16)
        ][1:]
    api_seconds, direct_seconds = map(statistics.median, zip(*duration_pairs, strict=True))
    print_comparison(
        "one 512² slice, from POST to its image",
        api_seconds,
        "calling the generator",
        direct_seconds,
    )
    overhead_seconds = statistics.median(first - second for first, second in duration_pairs)
    print(f"the service adds {1000 * overhead_seconds:.0f} ms")


def measure_scaling(home: Path) -> None:
    """Compare a sharded generation on one and on two workers, each pinned to one core."""
    durations = []
    environment = build_environment(home) | {"OMP_NUM_THREADS": "1"}
    with start_service(home, "--no-worker") as api, ExitStack() as workers:
        for core in sorted(os.sched_getaffinity(0))[:2]:
            command = ["taskset", "-c", str(core), *SARSYNTH, "worker", "--queue", "long"]
            workers.enter_context(run_process([*command, "--device", "cpu"], env=environment))
            api.run_job("/v1/generations", boxes=[], width=64, height=64, steps=1, count=300)
            request = REQUEST | {"count": SHARD_COUNT * SLICES_PER_SHARD}
            durations.append(
                measure_seconds(lambda request=request: api.run_job("/v1/generations", **request))
            )
    print_comparison(
        f"{request['count']} slices, 2 workers of one core each",
        durations[1],
        "1 worker",
        durations[0],
    )


def main() -> None:
    """Run each benchmark in a new home directory."""
    for run_benchmark in (measure_overhead, measure_scaling):
        with tempfile.TemporaryDirectory() as home:
            run_benchmark(Path(home))


if __name__ == "__main__":
    main()
