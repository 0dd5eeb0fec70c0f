"""The Python client of the service. It never imports torch. Start with `Client`."""

from sarsynth.client.client import Client
from sarsynth.client.datasets import Dataset, Sample, Samples
from sarsynth.client.errors import ClientError, JobError, RequestError, ServiceUnavailableError
from sarsynth.client.jobs import Job
from sarsynth.core.geometry.box import Box

__all__ = [
    "Box",
    "Client",
    "ClientError",
    "Dataset",
    "Job",
    "JobError",
    "RequestError",
    "Sample",
    "Samples",
    "ServiceUnavailableError",
]
