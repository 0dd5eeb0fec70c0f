"""The request of the generation job, and of its shards."""

import secrets
from typing import Annotated, Self

from pydantic import Field, model_validator

from sarsynth.core import limits
from sarsynth.core.data.dataset import SceneReference, SceneUse, parse_tags
from sarsynth.core.diffusion.slice_request import SliceRequest
from sarsynth.core.fields import (
    DatasetReference,
    LayoutKind,
    Prompt,
    ResourceName,
    Seed,
    Side,
    StrictModel,
)
from sarsynth.core.geometry.box import Box
from sarsynth.core.jobs.spec import JobSpec, choose_override

Coordinate = Annotated[float, Field(ge=-limits.MAX_COORDINATE, le=limits.MAX_COORDINATE)]
Length = Annotated[float, Field(ge=1, le=limits.MAX_COORDINATE)]
Clutter = Annotated[int, Field(ge=0, le=limits.MAX_BOXES)]

_MIN_FITTED_SIDE_PIXELS = 0.999  # 1, less the rounding error of fitting a rectangle to corners


class BoxSpec(StrictModel):
    """Either `cx`, `cy`, `w`, `h` and `angle_deg`, or `corners`. In pixels, x right and y down."""

    cx: Coordinate | None = None
    cy: Coordinate | None = None
    w: Length | None = None
    h: Length | None = None
    angle_deg: float | None = Field(
        None, ge=-1e6, le=1e6, description="Clockwise rotation of the `w` side. Default: 0."
    )
    corners: list[tuple[Coordinate, Coordinate]] | None = Field(
        None, min_length=4, max_length=4, fail_fast=True
    )
    label: str | None = Field(
        None, max_length=200, description="The class. Required if the model has several."
    )
    difficult: bool = Field(False, description="Copied to the slice's annotation.")

    @model_validator(mode="after")
    def _check_one_form(self) -> Self:
        values = {"cx": self.cx, "cy": self.cy, "w": self.w, "h": self.h}
        missing = [name for name, value in values.items() if value is None]
        if self.corners is None:
            if missing:
                raise ValueError(
                    f"lacks {', '.join(missing)}; give cx, cy, w and h, or else corners"
                )
            return self
        if len(missing) < len(values) or self.angle_deg is not None:
            raise ValueError("give corners or cx, cy, w, h and angle_deg, not both")
        box = self.to_box()
        if min(box.w, box.h) < _MIN_FITTED_SIDE_PIXELS:
            raise ValueError("the corners make a box less than one pixel wide")
        return self

    def to_box(self) -> Box:
        """Return the box. Its label is empty if the request has none."""
        label = self.label or ""
        if self.corners is not None:
            return Box.from_corners(self.corners, label, self.difficult)
        assert self.cx is not None and self.cy is not None and self.w and self.h
        return Box(self.cx, self.cy, self.w, self.h, self.angle_deg or 0.0, label, self.difficult)


Boxes = Annotated[list[BoxSpec], Field(max_length=limits.MAX_BOXES, fail_fast=True)]


class SceneSpec(StrictModel):
    """A stored real image that conditions the slice."""

    dataset_id: DatasetReference
    sample: int = Field(0, ge=0, lt=2**31, description="The image's sample id in the dataset.")
    use: SceneUse = Field(
        description="insert: add the requested targets, and keep the rest of the image. repaint: "
        "keep its targets, and generate the background. guide: generate everything, following "
        "its coarse brightness."
    )
    x: int = Field(
        0, ge=0, le=limits.MAX_COORDINATE, description="Left edge of the slice in the image."
    )
    y: int = Field(
        0, ge=0, le=limits.MAX_COORDINATE, description="Top edge of the slice in the image."
    )

    def to_reference(self) -> SceneReference:
        """Return the form in which a sample's provenance records this scene."""
        return SceneReference(self.dataset_id, self.sample, self.use, self.x, self.y)


class LayoutSourceSpec(StrictModel):
    """A dataset to sample layouts from."""

    dataset_id: DatasetReference = Field(description="Only its training split is used.")
    kind: LayoutKind = Field(
        "training",
        description="training: the dataset's own boxes. fresh: new boxes with their statistics. "
        "filling: new boxes with the headings, sizes and density that the dataset lacks.",
    )


class LayoutSpec(StrictModel):
    """The boxes of one slice. An omitted field takes the request's value."""

    boxes: Boxes
    prompt: Prompt | None = None
    width: Side | None = None
    height: Side | None = None
    scene: SceneSpec | None = None
    clutter: Clutter | None = None


class GenerationSpec(JobSpec):
    """Generates labelled slices from boxes and a prompt."""

    job_kind = "generation"

    model: ResourceName = Field("vehicles", description="A generator's name or id.")
    boxes: Boxes | None = Field(None, description="The targets to generate. May be empty.")
    layouts: list[LayoutSpec] | None = Field(
        None,
        min_length=1,
        max_length=limits.MAX_SLICES,
        fail_fast=True,
        description="Several sets of boxes, in place of `boxes`.",
    )
    layouts_from: LayoutSourceSpec | None = Field(
        None, description="Sample `count` layouts from a dataset, in place of `boxes`."
    )
    scene: SceneSpec | None = Field(
        None, description="A real image to build on. Its size becomes the default size."
    )
    clutter: Clutter = Field(0, description="Number of bright objects to add that are no targets.")
    prompt: Prompt = Field("", description="Scene tags. Sampled at random if empty.")
    width: Side = 512
    height: Side = 512
    count: int = Field(1, ge=1, le=limits.MAX_SLICES, description="Slices for each layout.")
    seed: Seed = Field(
        default_factory=lambda: secrets.randbelow(2**31),
        description="Slice i has the seed `seed` + i. Default: random.",
    )
    steps: int | None = Field(
        None, ge=1, le=1000, description="Sampling steps. Default: the model's."
    )
    guidance: float | None = Field(
        None,
        ge=1,
        le=30,
        description="Classifier-free guidance scale; 1 turns it off. Default: the model's.",
    )

    @model_validator(mode="after")
    def _check_layouts(self) -> Self:
        if [self.boxes, self.layouts, self.layouts_from].count(None) != 2:
            raise ValueError(
                "give exactly one of `boxes`, `layouts` and `layouts_from`; `boxes` may be empty"
            )
        layouts = self.list_layouts()
        if len(layouts) * self.count > limits.MAX_SLICES:
            raise ValueError(f"`count` x `layouts` is over {limits.MAX_SLICES:,} slices")
        if sum(len(layout.boxes) for layout in layouts) * self.count > limits.MAX_TOTAL_BOXES:
            raise ValueError(f"`count` x `boxes` is over {limits.MAX_TOTAL_BOXES:,} boxes")
        return self

    def list_layouts(self) -> list[LayoutSpec]:
        """Return `layouts`, or else one layout with `boxes`."""
        return self.layouts or [LayoutSpec(boxes=self.boxes or [])]

    def get_size(self, layout: LayoutSpec) -> tuple[int, int]:
        """Return the width and height of the slices of `layout`, in pixels."""
        return layout.width or self.width, layout.height or self.height

    def get_scene(self, layout: LayoutSpec) -> SceneSpec | None:
        """Return the scene of `layout`, or else that of the request."""
        return layout.scene or self.scene

    def get_clutter(self, layout: LayoutSpec) -> int:
        """Return the clutter count of `layout`, or else that of the request."""
        return choose_override(layout.clutter, self.clutter)

    def build_slice_request(self, layout: LayoutSpec) -> SliceRequest:
        """Return the request of the slices of `layout`, with this spec's defaults applied."""
        width, height = self.get_size(layout)
        scene = self.get_scene(layout)
        return SliceRequest(
            width=width,
            height=height,
            boxes=tuple(box.to_box() for box in layout.boxes),
            tags=parse_tags(choose_override(layout.prompt, self.prompt)),
            scene=scene.to_reference() if scene else None,
            clutter=self.get_clutter(layout),
        )


class GenerationShardSpec(JobSpec):
    """Generates the slices with indices from `start` up to `stop`.

    `request` has only the layouts of those slices, starting at the index `first_layout`.
    """

    job_kind = "generation_shard"

    request: GenerationSpec
    first_layout: int
    start: int
    stop: int
