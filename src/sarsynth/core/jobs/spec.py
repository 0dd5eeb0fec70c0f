"""The base class of every job's request.

An option is declared once, in its spec. OpenAPI, the CLI's flags and the page's forms follow.
"""

from typing import Any, ClassVar

from sarsynth.core.fields import StrictModel


class JobSpec(StrictModel):
    """A job's request. `job_kind` is the key under which the job is stored and registered.

    `has_linear_progress` is False if the job's progress is not proportional to its elapsed time,
    so that only a time budget can give an estimate of the time left.
    """

    job_kind: ClassVar[str]
    has_linear_progress: ClassVar[bool] = True


def serialize_spec(spec: JobSpec) -> dict[str, Any]:
    """Return `spec` as JSON values, without its unset optional fields."""
    return spec.model_dump(mode="json", exclude_none=True)


def choose_override[T](override: T | None, default: T) -> T:
    """Return the value of an optional field, or `default` if the request leaves it out."""
    return default if override is None else override
