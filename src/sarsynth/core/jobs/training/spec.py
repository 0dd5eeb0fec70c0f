"""The request of the training job."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from sarsynth.core.fields import DatasetReference, Minutes, PresetName, ResourceName, Seed
from sarsynth.core.jobs.spec import JobSpec, serialize_spec

_MAX_STEPS = 10**9
_CHECKPOINT_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}(/[A-Za-z0-9][A-Za-z0-9_.-]{0,127})?$"


class TrainingSpec(JobSpec):
    """Trains a generator or a detector on a dataset."""

    job_kind = "training"
    # The fields that apply to only one kind of model.
    fields_by_kind: ClassVar = {
        "generator": (
            "base",
            "checkpoint",
            "from_model",
            "inherit_labels",
            "prompt",
            "fine_tune",
            "scene_steps",
            "box_steps",
            "box_samples",
        ),
        "detector": ("detector", "steps"),
    }

    dataset_id: DatasetReference = Field(description="Only its training split is used.")
    name: ResourceName = Field(description="The new model's name.")
    kind: Literal["generator", "detector"] = "generator"
    detector: ResourceName | None = Field(
        None, description="An architecture from GET /v1/detectors. Default: compact."
    )
    steps: int | None = Field(
        None,
        ge=0,
        le=_MAX_STEPS,
        description="Training steps of a detector. 0 stores its checkpoint unchanged.",
    )
    base: Literal["compact", "sd"] | None = Field(
        None, description="Model family. Default: that of `checkpoint` or `from_model`, or compact."
    )
    checkpoint: str | None = Field(
        None,
        pattern=_CHECKPOINT_PATTERN,
        description="Stable Diffusion weights: a hub name, or the name of a file or directory in "
        "the service's `checkpoints` directory.",
    )
    from_model: ResourceName | None = Field(None, description="A generator to fine-tune.")
    inherit_labels: bool | None = Field(
        None,
        description="Whether the new model keeps the classes and tags of `from_model` that the "
        "dataset lacks. Only the compact base can drop them. Default: true.",
    )
    preset: PresetName = Field("default", description="Supplies the options that are omitted.")
    prompt: Literal["tags", "learned"] | None = Field(
        None, description="Condition on scene tags, or on one learned embedding."
    )
    fine_tune: Literal["auto", "full", "lora"] | None = Field(
        None,
        description="For the sd base: train all weights, or LoRA adapters, which need less memory. "
        "auto picks full for each stage that fits on the GPU. Default: auto, or full in the "
        "papers' presets.",
    )
    minutes: Minutes | None = Field(
        None, description="Time budget. It replaces the preset's step counts."
    )
    scene_steps: int | None = Field(
        None, ge=0, le=_MAX_STEPS, description="Steps of stage 1, which learns scenes."
    )
    box_steps: int | None = Field(
        None, ge=0, le=_MAX_STEPS, description="Steps of stage 2, which learns box control."
    )
    box_samples: list[str] | None = Field(
        None,
        min_length=1,
        max_length=64,
        description="Train stage 2 only on the samples whose name matches one of these glob "
        "patterns, such as FARAD*. Default: all samples.",
    )
    batch_size: int | None = Field(None, ge=1, le=1024, description="Crops in each step.")
    learning_rate: float | None = Field(
        None, gt=0, le=1, description="Peak learning rate of every stage."
    )
    seed: Seed = Field(0, description="Random seed of the initial weights and of every batch.")
    resume: bool = Field(True, description="Resume an unfinished job that has the same request.")
    description: str = Field(
        "", max_length=4000, description="Text for the model card, such as data sources."
    )

    @model_validator(mode="after")
    def _check_fields_match_kind(self) -> Self:
        given_fields = serialize_spec(self)
        for kind, fields in self.fields_by_kind.items():
            for field in fields:
                if field in given_fields and kind != self.kind:
                    raise ValueError(f"`{field}` is for a {kind}, and `kind` is {self.kind}")
        return self

    def get_card_settings(self) -> dict[str, Any]:
        """Return the fields that the model card records."""
        return self.model_dump(
            mode="json", exclude_none=True, exclude={"dataset_id", "description"}
        )
