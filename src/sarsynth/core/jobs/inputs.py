"""What validation reads from the store, and what it returns."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.detection.card import DetectorCard
from sarsynth.core.diffusion.card import GeneratorCard
from sarsynth.core.errors import InputError, NotFoundError
from sarsynth.core.jobs.spec import JobSpec
from sarsynth.core.model_card import ModelCard
from sarsynth.core.storage import Store
from sarsynth.core.storage.models import StoredModel


@dataclass(frozen=True)
class ValidatedJob:
    """A request that has passed its checks.

    Attributes:
        spec: A copy of the request with its defaults and references resolved.
        output_key: An unfinished job with the same key and spec is resumed in place of a new one.
        exclusive: Whether `output_key` is a model name, which the job reserves.
    """

    spec: JobSpec
    queue: Literal["interactive", "long"] = "long"
    output_key: str | None = None
    exclusive: bool = False


class InputResolver:
    """Loads the datasets and models that a request names, each once, and records their ids.

    The ids in `input_ids` cannot be deleted while the job is unfinished. A method that takes
    `field` raises `InputError` on that request field if the resource does not exist.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.input_ids: set[str] = set()
        self._datasets: dict[str, Dataset] = {}
        self._samples: dict[tuple[str, int], Sample] = {}

    def load_dataset(self, dataset_id: str, field: str) -> Dataset:
        """Return the dataset's samples. Its images need not be on this machine."""
        if dataset_id not in self._datasets:
            with _report_missing_as(field):
                self._datasets[dataset_id] = self.store.datasets.load(dataset_id)
            self.input_ids.add(dataset_id)
        return self._datasets[dataset_id]

    def load_sample(self, dataset_id: str, index: int, field: str) -> Sample:
        """Return one sample, without loading the rest of its dataset."""
        if (dataset_id, index) not in self._samples:
            with _report_missing_as(field):
                self._samples[dataset_id, index] = self.store.datasets.get_sample(dataset_id, index)
            self.input_ids.add(dataset_id)
        return self._samples[dataset_id, index]

    def resolve_generator(self, name_or_id: str, field: str) -> tuple[str, GeneratorCard]:
        """Return the id and the card of a generator."""
        with _report_missing_as(field):
            model = self.store.models.get(name_or_id)
        return model.id, self._read_card(model, GeneratorCard, field)

    def resolve_detector(self, name_or_id: str) -> tuple[str, DetectorCard | None]:
        """Return a stored detector's id and card, or an architecture's name and None."""
        architectures = self.store.architectures.list_architectures()
        if name_or_id in architectures:
            return name_or_id, None
        try:
            model = self.store.models.get(name_or_id)
        except NotFoundError:
            raise InputError(
                f"{name_or_id!r} is neither a stored model nor one of {', '.join(architectures)}",
                "detector",
            ) from None
        card = self._read_card(model, DetectorCard, "detector")
        self.store.architectures.get(card.architecture)  # Raises if it is no longer registered.
        return model.id, card

    def find_source_generators(self, dataset: Dataset) -> set[str]:
        """Return the values of `origin.model` in `dataset` whose generators are still stored."""
        stored = set()
        # An origin holds an id, or a name if an augmentation trained the generator.
        for name_or_id in {sample.origin.model for sample in dataset if sample.origin}:
            with suppress(NotFoundError):
                self.input_ids.add(self.store.models.get(name_or_id).id)
                stored.add(name_or_id)
        return stored

    def _read_card[Card: ModelCard](
        self, model: StoredModel, card_type: type[Card], field: str
    ) -> Card:
        card = model.card
        if not isinstance(card, card_type):
            raise InputError(f"{model.name!r} is a {card.kind}, which cannot be used here", field)
        self.input_ids.add(model.id)
        return card


@contextmanager
def _report_missing_as(field: str) -> Iterator[None]:
    try:
        yield
    except NotFoundError as error:
        raise InputError(str(error), field) from None
