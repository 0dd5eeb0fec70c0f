"""Measures API latency on a large database, worker memory, and queue delay during a training.

Usage: python -m benchmarks.load [latency] [memory] [busy]
"""

import http.client
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import numpy as np
import psycopg

from tests.support import servers
from tests.support.factories import write_dataset, zip_directory
from tests.support.servers import Service

JOB_COUNT = 100_000
DATASET_COUNT = 100
SAMPLES_PER_DATASET = 10_000
CLIENT_COUNT = 50
DURATION_SECONDS = 15
SMALL_REQUEST = {"width": 64, "height": 64, "steps": 1, "guidance": 1, "boxes": []}


def populate_database(api: Service, url: str, directory: Path) -> None:
    """Insert copies of one real job, dataset and sample, with sequential ids from 1."""
    dataset_id = api.upload(zip_directory(write_dataset(directory)))
    api.run_job("/v1/generations", **SMALL_REQUEST)

    def build_copy_sql(table: str, condition: str, count: int, overrides: str) -> str:
        return (
            f"WITH one AS MATERIALIZED (SELECT t FROM {table} t WHERE {condition} LIMIT 1) "
            f"INSERT INTO {table} SELECT copy.* FROM one, generate_series(0, {count - 1}) n, "
            f"jsonb_populate_record(one.t, jsonb_build_object({overrides})) copy"
        )

    id_override = "'id', lpad(to_hex(n + 1), 28, '0')"
    sample_overrides = (
        f"'dataset_id', lpad(to_hex(n / {SAMPLES_PER_DATASET} + 1), 28, '0'), "
        f"'position', n % {SAMPLES_PER_DATASET}"
    )
    with psycopg.connect(url, autocommit=True) as database:
        database.execute(build_copy_sql("jobs", "true", JOB_COUNT, id_override))
        database.execute(
            build_copy_sql("datasets", f"id = '{dataset_id}'", DATASET_COUNT, id_override)
        )
        database.execute(
            build_copy_sql(
                "samples",
                f"dataset_id = '{dataset_id}'",
                DATASET_COUNT * SAMPLES_PER_DATASET,
                sample_overrides,
            )
        )
        database.execute("ANALYZE")


def sample_request(rng: random.Random) -> tuple[str, str]:
    """Return a random (request type, path): 70% job polls, 30% pages of 100 items."""
    job, dataset = (f"{rng.randint(1, count):028x}" for count in (JOB_COUNT, DATASET_COUNT))
    list_requests = [
        ("jobs", f"/v1/jobs?cursor={job}"),
        ("datasets", "/v1/datasets"),
        (
            "samples",
            f"/v1/datasets/{dataset}/samples?cursor={rng.randrange(SAMPLES_PER_DATASET - 100)}",
        ),
    ]
    return rng.choice([("poll", f"/v1/jobs/{job}")] * 7 + list_requests)


def measure_latency(api: Service, pause_seconds: float) -> None:
    """Print the p95 latency of concurrent clients that pause `pause_seconds` on average."""
    deadline = time.monotonic() + DURATION_SECONDS

    def run_client(seed: int) -> list[tuple[str, float]]:
        rng = random.Random(seed)
        latencies = []
        connection = http.client.HTTPConnection("127.0.0.1", api.base_url.port)
        while time.monotonic() < deadline:
            time.sleep(rng.uniform(0, 2 * pause_seconds))
            kind, path = sample_request(rng)
            start_time = time.perf_counter()
            connection.request("GET", path, headers=dict(api.headers))
            response = connection.getresponse()
            assert response.read() and response.status == 200, path
            latencies.append((kind, 1000 * (time.perf_counter() - start_time)))
        connection.close()
        return latencies

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        latencies = [
            pair
            for client_latencies in pool.map(run_client, range(CLIENT_COUNT))
            for pair in client_latencies
        ]
    percentiles = []
    for kind in sorted({kind for kind, _ in latencies}):
        milliseconds = [latency for request_kind, latency in latencies if request_kind == kind]
        percentiles.append(f"{kind} {np.percentile(milliseconds, 95):.0f} ms")
    rate = len(latencies) / DURATION_SECONDS
    print(f"pause {pause_seconds} s, {rate:.0f} requests/s, p95: {', '.join(percentiles)}")


def measure_worker_memory(api: Service) -> None:
    """Print the interactive worker's resident memory over 1,000 generations."""
    for job_count in range(1, 1001):
        result = api.run_job("/v1/generations", **SMALL_REQUEST | {"width": 64 + job_count % 100})
        if job_count in (100, 250, 500, 1000):
            rss_bytes = api.find_worker("interactive").memory_info().rss
            print(f"worker after {job_count} jobs: {rss_bytes / 1e6:.0f} MB", flush=True)
        api.delete(f"/v1/datasets/{result['dataset_id']}")


def measure_queue_delay(api: Service, directory: Path) -> None:
    """Print the queue delay of small jobs during a training, and the time to cancel it."""
    dataset_id = api.upload(zip_directory(write_dataset(directory)))
    training = api.submit_job("/v1/trainings", dataset_id=dataset_id, name="busy", minutes=10)
    servers.wait_until(lambda: api.get(training).json()["progress"]["loss"])
    jobs = [api.wait_for_job(api.submit_job("/v1/generations", **SMALL_REQUEST)) for _ in range(20)]
    max_delay = max(
        datetime.fromisoformat(job["started_at"]) - datetime.fromisoformat(job["created_at"])
        for job in jobs
    )
    start_time = time.monotonic()
    work_directory = api.home / training.removeprefix("/v1/") / "attempt-1"
    api.post(f"{training}/cancel")
    servers.wait_until(lambda: not work_directory.exists())
    print(f"during a training, a small job starts within {max_delay.total_seconds():.2f} s")
    print(f"a cancel frees the worker in {time.monotonic() - start_time:.1f} s")


def main(benchmarks: list[str]) -> None:
    """Run the named benchmarks against one service on Postgres and Redis."""
    with (
        tempfile.TemporaryDirectory() as directory,
        servers.start_postgres() as postgres,
        servers.create_redis_server() as redis,
        servers.start_service(
            Path(directory, "home"),
            database_url=postgres.create_database("load"),
            broker_url=redis.url,
        ) as api,
    ):
        api.headers["Authorization"] = f"Bearer {api.create_key('benchmark')}"
        if "latency" in benchmarks:
            populate_database(api, api.settings.database_url, Path(directory, "data"))
            for pause_seconds in (1, 0.25, 0):
                measure_latency(api, pause_seconds)
        if "memory" in benchmarks:
            measure_worker_memory(api)
        if "busy" in benchmarks:
            measure_queue_delay(api, Path(directory, "data"))


if __name__ == "__main__":
    main(sys.argv[1:] or ["latency", "memory", "busy"])
