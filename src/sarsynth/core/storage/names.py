"""Dataset names: lookup, renaming and derivation. Also the names that describe a job."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from sarsynth.core.errors import ConflictError, InputError, NotFoundError
from sarsynth.core.fields import MAX_DATASET_NAME_LENGTH
from sarsynth.core.storage.models import list_starters
from sarsynth.core.storage.owner_scope import OwnerScope
from sarsynth.core.storage.tables import DatasetRow, JobRow, Json, ModelRow

_ID_PATTERN = "[0-9a-f]{28}"
_MAX_SUFFIX_LENGTH = 30  # characters, with the separators and the number
_MAX_LISTED_CANDIDATES = 10
# A spec of these kinds can take many megabytes, so `input_ids` is read in its place.
_LARGE_SPEC_KINDS = ("generation", "generation_shard")
_SUFFIX_BY_JOB_KIND = {
    "generation": "generated",
    "augmentation": "augmented",
    "filtering": "filtered",
    "scoring": "scored",
    "slicing": "sliced",
    "tagging": "tagged",
    "splitting": "split",
    "prediction": "predicted",
}


@dataclass(frozen=True)
class NamedResource:
    """A dataset or a model that a job refers to.

    Attributes:
        id: None for a model whose training has not succeeded.
        name: Its current name. None if it has been deleted.
    """

    id: str | None
    name: str | None


@dataclass(frozen=True)
class JobResources:
    """The dataset that a job reads, the model that it trains or runs, and its output dataset."""

    dataset: NamedResource | None = None
    model: NamedResource | None = None
    output_dataset: NamedResource | None = None


def is_resource_id(text: str) -> bool:
    """Return whether `text` has the form of an id, which always takes precedence over a name."""
    return re.fullmatch(_ID_PATTERN, text) is not None


def check_dataset_name(name: str) -> None:
    """Raise `InputError` on the field `name` if `name` cannot replace an id in a URL."""
    if not name.isprintable() or "/" in name or name != name.strip() or not name.strip("."):
        raise InputError(
            f"{name!r} is invalid; use printable characters other than '/', not only dots, "
            "and no leading or trailing space",
            "name",
        )
    if is_resource_id(name):
        raise InputError(f"{name!r} has the form of an id; choose another name", "name")


class NameRepository:
    """The names of one owner's datasets. Unlike model names, those of uploads can repeat."""

    def __init__(self, scope: OwnerScope) -> None:
        self._scope = scope
        self._database = scope.database

    def resolve_dataset_id(self, id_or_name: str) -> str:
        """Return the id of the dataset with this name. An id is returned without a query.

        Raises `NotFoundError` for an unknown name, and `ConflictError` for an ambiguous one.
        """
        if is_resource_id(id_or_name):
            return id_or_name
        query = self._scope.select_newest_first(DatasetRow, None, _MAX_LISTED_CANDIDATES)
        query = query.where(or_(DatasetRow.name == id_or_name, DatasetRow.id == id_or_name))
        with self._database.read() as session:
            # Postgres rejects some strings, such as one with NUL, which no name contains.
            rows = session.scalars(query).all() if id_or_name.isprintable() else []
        if not rows:
            raise NotFoundError(f"there is no dataset {id_or_name!r}")
        if len(rows) > 1:
            candidates = ", ".join(
                f"{row.id} ({row.summary['samples']} samples, {row.created_at:%Y-%m-%d %H:%M})"
                for row in rows
            )
            raise ConflictError(
                f"several datasets are named {id_or_name!r}; rename one, or pass its id: "
                f"{candidates}"
            )
        return rows[0].id

    def rename_dataset(self, dataset_id: str, name: str) -> None:
        """Set the dataset's name.

        Raises `NotFoundError` for an unknown id, `InputError` for a name that cannot be used in a
        URL in place of an id, and `ConflictError` if another dataset has that name.
        """
        check_dataset_name(name)
        query = select(DatasetRow.id).filter_by(owner=self._scope.owner, name=name)
        with self._database.write() as session:
            self._scope.lock(session)
            row = self._scope.get_row(session, DatasetRow, "dataset", dataset_id)
            if row.name != name and (other_id := session.scalar(query.limit(1))):
                raise ConflictError(f"dataset {other_id} is named {name!r}; choose another name")
            row.name = name

    def derive_dataset_name(self, source_name: str, suffix: str) -> str:
        """Return an unused name: `SOURCE-SUFFIX`, or else `SOURCE-SUFFIX-2`, and so on."""
        with self._database.read() as session:
            return self._derive_name(session, source_name, suffix)

    def derive_output_name(self, session: Session, job: JobRow) -> str:
        """Return an unused name for the dataset of `job`, from that of its input.

        A generation is named after its model. The caller holds the owner's lock.
        """
        (resources,) = self._find_job_resources(session, [job])
        source = resources.model if job.kind == "generation" else resources.dataset
        suffix = _SUFFIX_BY_JOB_KIND.get(job.kind, job.kind)
        return self._derive_name(session, (source and source.name) or "dataset", suffix)

    def find_job_resources(self, jobs: Sequence[JobRow]) -> list[JobResources]:
        """Return the resources of each job, in three queries. The rows need no loaded spec."""
        with self._database.read() as session:
            return self._find_job_resources(session, jobs)

    def _derive_name(self, session: Session, source_name: str, suffix: str) -> str:
        # Repeating an operation increments the number instead of repeating the suffix.
        stem = re.sub(rf"-{re.escape(suffix)}(-[0-9]+)?$", "", source_name)
        name = f"{stem[: MAX_DATASET_NAME_LENGTH - _MAX_SUFFIX_LENGTH]}-{suffix}"
        query = select(DatasetRow.name).filter_by(owner=self._scope.owner)
        used_names = set(
            session.scalars(query.where(DatasetRow.name.startswith(name, autoescape=True)))
        )
        candidates = (name if number == 1 else f"{name}-{number}" for number in count(1))
        return next(candidate for candidate in candidates if candidate not in used_names)

    def _find_job_resources(self, session: Session, jobs: Sequence[JobRow]) -> list[JobResources]:
        job_ids = [job.id for job in jobs if job.kind not in _LARGE_SPEC_KINDS]
        spec_query = select(JobRow.id, JobRow.spec).where(JobRow.id.in_(job_ids))
        specs = {row.id: row.spec for row in session.execute(spec_query)}
        resource_ids = {
            resource_id
            for job in jobs
            for resource_id in (*job.input_ids, *_list_output_ids(job.result or {}))
        }
        dataset_names = self._get_names(session, DatasetRow, resource_ids)
        model_names = self._get_names(session, ModelRow, resource_ids)
        model_names |= {name: name for name in list_starters()}
        return [
            _build_job_resources(job, specs.get(job.id), dataset_names, model_names) for job in jobs
        ]

    def _get_names(
        self, session: Session, table: type[DatasetRow | ModelRow], resource_ids: set[str]
    ) -> dict[str, str]:
        query = select(table.id, table.name).filter_by(owner=self._scope.owner)
        rows = session.execute(query.where(table.id.in_(resource_ids)))
        return {row.id: row.name for row in rows}


def _list_output_ids(result: Json) -> list[str]:
    return [result[key] for key in ("dataset_id", "model_id", "generator_id") if result.get(key)]


def _build_job_resources(
    job: JobRow, spec: Json | None, dataset_names: dict[str, str], model_names: dict[str, str]
) -> JobResources:
    """`spec` is None for a generation. The dictionaries map the ids of existing rows to names."""
    result = job.result or {}
    if spec is None:
        dataset_id = next((key for key in job.input_ids if key in dataset_names), None)
        model_id = next((key for key in job.input_ids if key in model_names), None)
    else:
        dataset_id = spec.get("dataset_id")
        # `detector` can also name an architecture, which is not an input.
        detector_id = spec["detector"] if spec.get("detector") in job.input_ids else None
        trained_id = result.get("model_id") or result.get("generator_id")
        generator_id = spec.get("model")
        if generator_id and generator_id not in model_names:
            # A stored spec can hold the generator's name.
            ids_by_name = {name: key for key, name in model_names.items() if key in job.input_ids}
            generator_id = ids_by_name.get(generator_id, generator_id)
        model_id = trained_id or generator_id or detector_id
    model = _attach_name(model_id, model_names)
    if job.kind == "training" and not result:
        model = NamedResource(None, job.output_key)
    return JobResources(
        dataset=_attach_name(dataset_id, dataset_names),
        model=model,
        output_dataset=_attach_name(result.get("dataset_id"), dataset_names),
    )


def _attach_name(resource_id: str | None, names: dict[str, str]) -> NamedResource | None:
    return NamedResource(resource_id, names.get(resource_id)) if resource_id else None
