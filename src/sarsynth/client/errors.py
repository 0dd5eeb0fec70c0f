"""The exceptions of the client."""

from collections.abc import Mapping


class ClientError(Exception):
    """The base class of the client's errors. The message states the cause and the remedy."""


class RequestError(ClientError):
    """The request was rejected.

    Attributes:
        status: The HTTP status, such as 404 (unknown id), 409 (conflict) or 422 (invalid field).
        errors: The cause for each invalid field, by its path, such as `boxes[0].w`.
    """

    def __init__(
        self, message: str, status: int = 422, errors: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.errors = dict(errors or {})

    @property
    def field(self) -> str | None:
        """The path of the first invalid field, if any."""
        return next(iter(self.errors), None)


class ServiceUnavailableError(ClientError):
    """The service did not respond, or it or a proxy responded 502, 503 or 504."""


class JobError(ClientError):
    """A job failed or was canceled. `client.retry_job(error.job_id)` resumes it.

    Attributes:
        job_id: The job's id.
        status: `failed` or `canceled`.
    """

    def __init__(self, message: str, job_id: str = "", status: str = "failed") -> None:
        super().__init__(message)
        self.job_id = job_id
        self.status = status


class DetachedExit(SystemExit):
    """Exits the process without canceling the job that it waits for on a remote service."""
