"""Manual edits to a dataset: new tags, and overrides of curation's decisions."""

from dataclasses import replace
from typing import Self

from pydantic import Field, model_validator

from sarsynth.core.data.dataset import Dataset, Sample, parse_tags
from sarsynth.core.errors import InputError
from sarsynth.core.fields import Prompt, StrictModel


class TagEdit(StrictModel):
    """New tags for a sample, or for one window of a scene."""

    sample: int = Field(ge=0, description="The sample's id.")
    window: int | None = Field(
        default=None,
        ge=0,
        description="Zero-based index into the sample's `windows`. Required if it has any.",
    )
    tags: list[Prompt] = Field(max_length=100, description="Tags that replace the current ones.")


class KeepOverride(StrictModel):
    """A decision to keep or drop a sample, which overrides that of curation."""

    sample: int = Field(ge=0, description="The sample's id.")
    keep: bool = Field(description="True keeps the sample; false drops it.")


class Edits(StrictModel):
    """Changes to apply to a dataset. At least one list must not be empty."""

    tags: list[TagEdit] = Field(default=[], description="Tags to replace.")
    decisions: list[KeepOverride] = Field(default=[], description="Samples to keep or drop.")

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not (self.tags or self.decisions):
            raise ValueError("give at least one entry in `tags` or `decisions`")
        return self


def apply_edits(dataset: Dataset, edits: Edits) -> Dataset:
    """Return a copy of `dataset` with `edits` applied in order.

    Raises:
        InputError: An edit names a sample or window that does not exist.
    """
    samples = list(dataset.all_samples)
    for index, edit in enumerate(edits.tags):
        _check_sample_id(edit.sample, len(samples), f"tags[{index}].sample")
        samples[edit.sample] = _replace_tags(samples[edit.sample], edit, f"tags[{index}].window")
    for index, decision in enumerate(edits.decisions):
        _check_sample_id(decision.sample, len(samples), f"decisions[{index}].sample")
        dropped = None if decision.keep else "user"
        samples[decision.sample] = replace(samples[decision.sample], dropped=dropped)
    return dataset.with_samples(samples)


def _check_sample_id(sample_id: int, sample_count: int, field: str) -> None:
    if sample_id >= sample_count:
        raise InputError(
            f"the dataset has no such sample: expected an id below {sample_count}, got {sample_id}",
            field,
        )


def _replace_tags(sample: Sample, edit: TagEdit, window_field: str) -> Sample:
    tags = parse_tags(" ".join(edit.tags))
    if not sample.windows and edit.window is None:
        return replace(sample, tags=tags)
    windows = list(sample.windows)
    if edit.window is None or edit.window >= len(windows):
        raise InputError(
            f"must be the index of one of the sample's {len(windows)} windows, got {edit.window}",
            window_field,
        )
    windows[edit.window] = replace(windows[edit.window], tags=tags)
    return sample.with_windows(windows)
