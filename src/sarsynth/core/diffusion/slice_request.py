"""The description of one slice to generate, and of the real scene that it uses."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from sarsynth.core.data.dataset import Polygon, Sample, SceneReference, Window
from sarsynth.core.data.images import GrayImage
from sarsynth.core.data.slices import iter_window_boxes
from sarsynth.core.diffusion.blending import add_margin
from sarsynth.core.geometry.box import Box
from sarsynth.core.geometry.masks import FloatImage, render_box_mask

CandidateSource = Literal["generated", "guided", "inserted", "repainted", "clutter"]

_REPAINT_MARGIN_PIXELS = 3  # preserved around each real box
_GUIDE_ERASE_MARGIN_PIXELS = 10  # erased from a guide around each real box


@dataclass(frozen=True)
class ResolvedScene:
    """The pixels and annotations that a slice takes from its scene, in the slice's coordinates.

    `pixels` and `keep_mask` are height x width. `keep_mask` is 1 where the slice keeps the scene's
    pixels, and is None if the scene only guides the slice's brightness.
    """

    pixels: GrayImage
    keep_mask: FloatImage | None = None
    boxes: tuple[Box, ...] = ()
    ignore_regions: tuple[Polygon, ...] = ()


@dataclass(frozen=True)
class SliceRequest:
    """One slice to generate. Sizes and boxes are in pixels.

    A request with a `scene` must pass through `resolve_scene` before the pipeline takes it.
    """

    width: int
    height: int
    boxes: tuple[Box, ...] = ()  # of the new targets
    tags: tuple[str, ...] = ()  # if empty, the seed selects those of a training slice
    scene: SceneReference | None = None
    clutter: int = 0  # number of bright objects that are not targets
    resolved_scene: ResolvedScene | None = field(default=None, compare=False, repr=False)

    @property
    def all_boxes(self) -> tuple[Box, ...]:
        """The annotations of the generated slice: the scene's boxes, then the new ones."""
        return (self.resolved_scene.boxes if self.resolved_scene else ()) + self.boxes

    @property
    def is_insertion(self) -> bool:
        """Whether the new targets are inserted into the scene's own background."""
        return self.scene is not None and self.scene.use == "insert"

    def get_inpainting_source(self) -> tuple[GrayImage, FloatImage]:
        """Return the `pixels` and `keep_mask` of a resolved scene that is not only a guide."""
        scene = self.resolved_scene
        assert scene is not None and scene.keep_mask is not None
        return scene.pixels, scene.keep_mask

    def resolve_scene(self, sample: Sample, sample_pixels: GrayImage | None = None) -> SliceRequest:
        """Return a copy with `resolved_scene` read from `sample`, which `scene` refers to.

        `sample_pixels` is the sample's whole image, if it is decoded already. Raises ValueError if
        the request has no `scene`.
        """
        if self.scene is None:
            raise ValueError("scene is None; only a request with a scene can be resolved")
        if sample_pixels is None:
            sample_pixels = sample.read_pixels()
        x, y = self.scene.x, self.scene.y
        pixels = np.array(sample_pixels[y : y + self.height, x : x + self.width])
        if self.scene.use != "guide":
            sample = sample.without_pseudo_labels()  # A slice's annotations must be exact.
        (boxes,) = iter_window_boxes([Window(x, y, self.width, self.height)], sample.boxes or ())
        real_boxes = tuple(box for box in boxes if not box.difficult)
        if self.scene.use == "guide":
            # Targets left in the guide would be generated again, without annotations.
            is_target = self._render_mask(real_boxes, _GUIDE_ERASE_MARGIN_PIXELS) > 0
            median = np.median(pixels).astype(np.uint8)
            resolved = ResolvedScene(np.where(is_target, median, pixels))
        elif self.scene.use == "repaint":
            is_kept = self._render_mask(real_boxes, _REPAINT_MARGIN_PIXELS) > 0
            resolved = ResolvedScene(pixels, is_kept.astype(np.float32), real_boxes)
        else:
            is_kept = self._render_mask(tuple(map(add_margin, self.boxes)), 0) == 0
            is_kept |= self._render_mask(tuple(boxes), 0) > 0
            outlines = (np.subtract(region, (x, y)) for region in sample.unresolved)
            ignore_regions = tuple(
                tuple(map(tuple, outline.tolist()))
                for outline in outlines
                if (outline.max(axis=0) > 0).all()
                and (outline.min(axis=0) < (self.width, self.height)).all()
            )
            resolved = ResolvedScene(
                pixels, is_kept.astype(np.float32), tuple(boxes), ignore_regions
            )
        return replace(self, resolved_scene=resolved)

    def _render_mask(self, boxes: tuple[Box, ...], margin_pixels: int) -> FloatImage:
        return render_box_mask(boxes, self.width, self.height, margin_pixels)
