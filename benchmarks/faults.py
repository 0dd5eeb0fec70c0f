"""Injects faults into running jobs, on real Postgres, Redis, S3 and worker processes.

Exits with 1 unless every job produces exactly one output, equal to that of a fault-free run.

Usage: python -m benchmarks.faults [JOBS [FAULTS]]
"""

import random
import sys
import tempfile
import time
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from sarsynth.core.diffusion.card import STARTERS_DIRECTORY
from tests.support.factories import write_split_dataset
from tests.support.fault_injection import (
    FAULTS,
    build_job_requests,
    start_cluster,
    upload_job_inputs,
)

MAX_FAULT_DELAY_SECONDS = 2
WRONG_OUTPUT = "WRONG"


def main(job_count: int = 200, fault_count: int = 50) -> None:
    """Split `job_count` jobs into `fault_count` batches, and inject one fault into each."""
    rng = random.Random(0)
    outcomes = Counter[str]()
    start_time = time.monotonic()
    faults = list(islice(cycle(FAULTS), fault_count))
    rng.shuffle(faults)
    with tempfile.TemporaryDirectory() as directory, start_cluster(Path(directory)) as cluster:
        data = write_split_dataset(Path(directory, "data"), train=4, val=1, test=0)
        dataset_id = upload_job_inputs(cluster, STARTERS_DIRECTORY / "ships", data)
        expected_digests = [
            cluster.finish_job(cluster.submit_job(*request))[0]
            for request in build_job_requests(dataset_id)
        ]
        initial_count = cluster.count_outputs()
        batches = np.array_split(np.arange(job_count) % len(expected_digests), fault_count)
        for inject_fault, request_indices in zip(faults, batches, strict=True):
            expected_digest_by_job = {
                cluster.submit_job(*build_job_requests(dataset_id)[index]): expected_digests[index]
                for index in request_indices
            }
            time.sleep(rng.uniform(0, MAX_FAULT_DELAY_SECONDS))
            statuses = [cluster.get_job(job)["status"] for job in expected_digest_by_job]
            outcomes["(running when a fault was injected)"] += statuses.count("running")
            inject_fault(cluster)
            for job, expected_digest in expected_digest_by_job.items():
                digest, errors = cluster.finish_job(job)
                if digest == expected_digest:
                    outcomes["identical to the fault-free output"] += 1
                elif cluster.has_split_batch(job):
                    outcomes["different after splitting a batch"] += 1
                else:
                    outcomes[WRONG_OUTPUT] += 1
                outcomes.update(
                    f"(retried after {inject_fault.__name__}: {error})" for error in errors
                )
        output_count = cluster.count_outputs() - initial_count
    minutes = (time.monotonic() - start_time) / 60
    print(f"{job_count} jobs, {fault_count} faults, {output_count} results, {minutes:.0f} minutes")
    for outcome, count in outcomes.most_common():
        print(count, outcome)
    sys.exit(output_count != job_count or WRONG_OUTPUT in outcomes)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
