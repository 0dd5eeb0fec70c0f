"""Assembles the FastAPI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI

from sarsynth.api.authentication import AuthMiddleware
from sarsynth.api.body_limit import BodyLimitMiddleware
from sarsynth.api.errors import ERROR_RESPONSES, install_error_handlers
from sarsynth.api.frontend import install_frontend
from sarsynth.api.metrics import LatencyMiddleware, create_registry
from sarsynth.api.openapi import StableSchemaApp
from sarsynth.api.routes import (
    datasets,
    detectors,
    health,
    job_submission,
    jobs,
    models,
    samples,
    workers,
)
from sarsynth.core import limits
from sarsynth.core.settings import Settings
from sarsynth.core.storage import Store
from sarsynth.workers.broker import Broker
from sarsynth.workers.sweeper import start_sweeper


def create_app(settings: Settings) -> FastAPI:
    """Open and migrate the store in `settings`, and return the ASGI application that serves it.

    The application runs the sweeper during its lifespan. It starts no workers.
    """
    store = Store(settings)
    broker = Broker(settings)

    @asynccontextmanager
    async def run_sweeper(_: FastAPI) -> AsyncIterator[None]:
        with start_sweeper(store, broker):
            yield

    app = StableSchemaApp(
        title="sarsynth",
        summary="Labelled synthetic SAR slices from rotated boxes.",
        version=version("sarsynth"),
        lifespan=run_sweeper,
        docs_url=None,
        redoc_url=None,
    )
    app.state.store = store
    app.state.broker = broker
    app.state.large_request_semaphore = asyncio.Semaphore(limits.MAX_CONCURRENT_LARGE_REQUESTS)
    app.state.metrics_registry = create_registry(store)
    for module in (job_submission, jobs, datasets, samples, models, detectors, workers, health):
        app.include_router(module.router, responses=ERROR_RESPONSES)
    install_error_handlers(app)
    install_frontend(app)
    # The middleware that is added last runs first.
    app.add_middleware(BodyLimitMiddleware)
    app.add_middleware(AuthMiddleware, store)
    app.add_middleware(LatencyMiddleware, app.state.metrics_registry)
    return app
