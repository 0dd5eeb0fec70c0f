"""The Prometheus metrics that `/metrics` exposes."""

import time
from collections.abc import Iterator
from itertools import product
from typing import get_args

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sarsynth.api.schemas import JobStatus
from sarsynth.core.storage import Store
from sarsynth.workers.broker import QUEUES


class _StoreCollector(Collector):
    """Queries the job counts and the storage usage on each scrape."""

    def __init__(self, store: Store) -> None:
        self._maintenance = store.maintenance

    def collect(self) -> Iterator[GaugeMetricFamily]:
        job_gauge = GaugeMetricFamily(
            "sarsynth_jobs", "Number of jobs and shards.", labels=["status", "queue"]
        )
        job_counts = self._maintenance.count_jobs()
        for labels in product(get_args(JobStatus), QUEUES):
            job_gauge.add_metric(labels, job_counts.get(labels, 0))
        yield job_gauge
        yield GaugeMetricFamily(
            "sarsynth_stored_bytes",
            "Total size of all datasets and models.",
            self._maintenance.get_stored_bytes(),
        )


def create_registry(store: Store) -> CollectorRegistry:
    """Return a registry with the metrics of `store` and of this process."""
    registry = CollectorRegistry()
    registry.register(_StoreCollector(store))
    ProcessCollector(registry=registry)
    return registry


class LatencyMiddleware:
    """Records the latency of each request in `registry`, by route name and status code."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._histogram = Histogram(
            "sarsynth_request_seconds",
            "Time from the start of a request to the start of its response.",
            ["route", "status"],
            registry=registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time = time.monotonic()

        async def send_and_record(message: Message) -> None:
            if message["type"] == "http.response.start":
                route_name = scope["route"].name if "route" in scope else "none"
                elapsed_seconds = time.monotonic() - start_time
                self._histogram.labels(route_name, message["status"]).observe(elapsed_seconds)
            await send(message)

        await self._app(scope, receive, send_and_record)
