"""The part of the client that connects, and manages datasets, models and jobs."""

import hashlib
import logging
import os
import weakref
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from pydantic import ValidationError
from pydantic_core import to_json

from sarsynth.api.schemas import ArchitectureView, DatasetView, JobStatus, ModelView, WorkerView
from sarsynth.client.connection import Connection, build_path
from sarsynth.client.datasets import Dataset
from sarsynth.client.embedded import EmbeddedService
from sarsynth.client.errors import ClientError, DetachedExit, JobError, RequestError
from sarsynth.client.files import download_and_extract, lock_directory, open_as_zip
from sarsynth.client.jobs import RESULT_TYPES, Job, iter_job_states
from sarsynth.client.progress import display_progress
from sarsynth.client.signatures import document_options
from sarsynth.core.data.archive import iter_files
from sarsynth.core.data.import_options import ImportOptions
from sarsynth.core.jobs.dataset_references import is_dataset_field

logger = logging.getLogger("sarsynth.client")


class DatasetResult(Protocol):
    """The result of a job that created a dataset."""

    dataset_id: str


LocalPath = str | os.PathLike[str]
DatasetSource = LocalPath | Dataset | DatasetResult


def is_local_dataset(source: LocalPath) -> bool:
    """Return whether `source` is a path to upload, and not a stored dataset's id or name."""
    if not isinstance(source, str) or "/" in source:
        return True
    path = Path(source)
    # An output directory, still empty, may be named after the dataset.
    return any(iter_files(path)) if source and path.is_dir() else path.is_file()


class ResourceClient:
    """The base class of `Client`, which documents the arguments and the errors."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        show_progress: bool = True,
        preload_queue: str | None = "interactive",
    ) -> None:
        url = url or os.environ.get("SARSYNTH_URL")
        api_key = (api_key or os.environ.get("SARSYNTH_API_KEY", "")).strip()
        if not (api_key.isascii() and api_key.isprintable()):
            raise ClientError("SARSYNTH_API_KEY must contain only printable ASCII characters")
        self._show_progress = show_progress
        self._service: EmbeddedService | None = None
        self._stop_service: Callable[[], object] = lambda: None
        if url:
            self.connection = Connection(url, api_key, is_embedded=False)
            return
        self._service = EmbeddedService(preload_queue)
        self.connection = Connection(self._service.url, api_key, is_embedded=True)
        # Datasets hold the connection, so the service stops after the last of them, or at exit.
        self._stop_service = weakref.finalize(self.connection, self._service.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_embedded(self) -> bool:
        """Whether the service runs in this process."""
        return self._service is not None

    def close(self) -> None:
        """Close the connection, and stop the embedded service if there is one."""
        self.connection.close()
        self._stop_service()

    @document_options(ImportOptions)
    def upload_dataset(self, path: LocalPath, **options: Any) -> Dataset:
        """Import a directory or a zip, unless the service has read it with the same options.

        The report's warnings, such as ignored files and skipped boxes, are logged.
        """
        path = Path(path).expanduser()
        import_options = _parse_import_options(options)
        with open_as_zip(path) as archive, archive.open("rb") as file:
            query = {
                "sha256": hashlib.file_digest(file, "sha256").hexdigest(),
                "import_options": import_options.model_dump_json(exclude_defaults=True),
            }
            view = next(self.connection.iter_items("/v1/datasets", **query), None)
            view = view or self.connection.request_json(
                "POST",
                "/v1/datasets",
                files={"file": (path.resolve().name, file)},
                data=import_options.model_dump(exclude_defaults=True),
            )
        dataset = Dataset(self.connection, DatasetView.model_validate(view))
        report = self.connection.request_json("GET", f"/v1/datasets/{dataset.id}/report")
        for warning in report["warnings"]:
            logger.warning("%s", warning)
        if report["warnings"]:
            logger.warning("for details of %s, run `sarsynth datasets report %s`", path, dataset.id)
        return dataset

    def get_dataset(self, source: DatasetSource) -> Dataset:
        """Return the dataset of an id, a name or a job's result. A path is uploaded first.

        A string that names both a local path and a stored dataset means the path.
        """
        if isinstance(source, Dataset):
            source = source.id
        elif not isinstance(source, str | os.PathLike):
            source = source.dataset_id
        elif is_local_dataset(source):
            return self.upload_dataset(source)
        try:
            view = self.connection.request_json("GET", build_path("datasets", str(source)))
        except RequestError as error:
            if error.status != 404 or not str(error).startswith("there is no dataset"):
                raise
            message = f"{source} is not a directory with files, a zip file, or a dataset id or name"
            raise RequestError(message, error.status) from None
        return Dataset(self.connection, DatasetView.model_validate(view))

    def list_datasets(self) -> list[Dataset]:
        """Return the stored datasets, newest first."""
        views = map(DatasetView.model_validate, self.connection.iter_items("/v1/datasets"))
        return [Dataset(self.connection, view) for view in views]

    def list_models(self) -> list[ModelView]:
        """Return the stored generators and detectors, newest first, and then the starters."""
        return list(map(ModelView.model_validate, self.connection.iter_items("/v1/models")))

    def get_model(self, model: str) -> ModelView:
        """Return the model with this id or name, with its card."""
        return ModelView.model_validate_json(
            self.connection.read_bytes(build_path("models", model))
        )

    def import_model(self, path: LocalPath, name: str) -> ModelView:
        """Store an exported model, a directory or a zip, under `name`."""
        with open_as_zip(Path(path).expanduser()) as archive, archive.open("rb") as file:
            view = self.connection.request_json(
                "POST", "/v1/models", data={"name": name}, files={"file": file}
            )
        return ModelView.model_validate(view)

    def export_model(self, model: str, output_directory: LocalPath) -> Path:
        """Write a model's card and weights to a new or empty directory, and return it."""
        directory = Path(output_directory).expanduser()
        path = f"{build_path('models', model)}/export"
        with lock_directory(directory):
            download_and_extract(self.connection, path, directory)
        return directory

    def delete_model(self, model: str) -> None:
        """Delete the model with this id or name, unless an unfinished job reads it."""
        self.connection.request_json("DELETE", build_path("models", model))

    def list_architectures(self) -> list[ArchitectureView]:
        """Return the detector architectures that the option `detector` accepts."""
        items = self.connection.iter_items("/v1/detectors")
        return list(map(ArchitectureView.model_validate, items))

    def list_workers(self) -> list[WorkerView]:
        """Return the live workers of the service, with their devices."""
        return list(map(WorkerView.model_validate, self.connection.iter_items("/v1/workers")))

    def submit_job(self, kind: str, /, **options: Any) -> Job:
        """Queue a job, and return without waiting. `options` are the fields of its request.

        `kind` is the job's kind, such as `augmentation`. A dataset field takes whatever
        `get_dataset` does. An embedded service runs one job of each queue at a time.
        """
        if kind not in RESULT_TYPES:
            raise ValueError(f"kind must be one of {', '.join(RESULT_TYPES)}, got {kind!r}")
        body = {
            name: self._resolve_dataset_ids(value) if is_dataset_field(name) else value
            for name, value in options.items()
        }
        return self._enqueue_job(f"/v1/{kind}s", to_json(body, fallback=_convert_to_json_value))

    def run_job(self, kind: str, /, **options: Any) -> Job:
        """Call `submit_job` and `wait_for_job`. A `KeyboardInterrupt` cancels the job."""
        return self._wait_or_cancel(self.submit_job(kind, **options))

    def run_job_from_json(self, kind: str, body: bytes) -> Job:
        """Like `run_job`, for a request body in JSON, which is sent unchanged."""
        return self._wait_or_cancel(self._enqueue_job(f"/v1/{kind}s", body))

    def retry_job(self, job_id: str) -> Job:
        """Resume a failed or canceled job from its checkpoint, and wait as `run_job` does."""
        return self._wait_or_cancel(self._enqueue_job(f"{build_path('jobs', job_id)}/retry", b""))

    def wait_for_job(self, job_id: str) -> Job:
        """Return the job once it has succeeded, and log its warnings. Raises `JobError` if not.

        An interrupt leaves the job active.
        """
        job = self.get_job(job_id)
        self._schedule_job(job)
        return self._follow_job(job)

    def get_job(self, job_id: str) -> Job:
        """Return the current state of a job."""
        return Job.from_response(self.connection.request_json("GET", build_path("jobs", job_id)))

    def list_jobs(self, status: JobStatus | None = None) -> list[Job]:
        """Return all jobs, or those with `status`, newest first."""
        query = {"status": status} if status else {}
        return list(map(Job.from_response, self.connection.iter_items("/v1/jobs", **query)))

    def cancel_job(self, job_id: str) -> Job:
        """Stop a queued or running job. Its last checkpoint is kept for `retry_job`."""
        path = f"{build_path('jobs', job_id)}/cancel"
        return Job.from_response(self.connection.request_json("POST", path))

    def delete_job(self, job_id: str) -> None:
        """Delete a job that has ended. The datasets and models that it created are kept."""
        self.connection.request_json("DELETE", build_path("jobs", job_id))

    def _resolve_dataset_ids(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: self.get_dataset(source).id for name, source in value.items()}
        return None if value is None else self.get_dataset(value).id

    def _enqueue_job(self, path: str, body: bytes) -> Job:
        headers = {"Content-Type": "application/json"}
        response = self.connection.request_json("POST", path, content=body, headers=headers)
        job = Job.from_response(response)
        self._schedule_job(job)
        return job

    def _schedule_job(self, job: Job) -> None:
        if self._service is not None and job.is_active:
            self._service.schedule_job(job.queue, job.id)

    def _wait_or_cancel(self, job: Job) -> Job:
        try:
            return self._follow_job(job)
        except (KeyboardInterrupt, SystemExit) as interrupt:
            if self.is_embedded or not isinstance(interrupt, DetachedExit):
                self._cancel_interrupted_job(job.id)
            raise

    def _cancel_interrupted_job(self, job_id: str) -> None:
        try:
            self.cancel_job(job_id)
        except ClientError as error:
            logger.warning("could not cancel job %s: %s", job_id, error)
        else:
            logger.warning("canceled; `sarsynth jobs retry %s` resumes it", job_id)

    def _follow_job(self, job: Job) -> Job:
        with display_progress() if self._show_progress else nullcontext() as update_display:
            for state in iter_job_states(self.connection, job.id):
                job = state
                if update_display is not None:
                    update_display(job)
        if job.status != "succeeded":
            message = f"job {job.id} {job.status}: {job.error or 'by request'}"
            raise JobError(message, job.id, job.status)
        for warning in job.warnings:
            logger.warning("%s", warning)
        return job


def _parse_import_options(options: Mapping[str, Any]) -> ImportOptions:
    try:
        return ImportOptions.model_validate(options)
    except ValidationError as error:
        errors = {str(detail["loc"][0]): detail["msg"] for detail in error.errors()}
        message = "\n".join(f"{field}: {cause}" for field, cause in errors.items())
        raise RequestError(message, errors=errors) from None


def _convert_to_json_value(value: object) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Dataset):
        return value.id
    raise TypeError(f"an option cannot have the type {type(value).__name__}: {value!r}")
