"""Converts an image record and its labels to a `Sample`, and validates them against the image."""

from collections.abc import Mapping
from dataclasses import replace

from sarsynth.core.data.dataset import Annotation, Sample
from sarsynth.core.data.formats.dataset_index import ImageRecord
from sarsynth.core.data.formats.inventory import FileInventory, collect_errors
from sarsynth.core.data.formats.label_selection import LabelMatch
from sarsynth.core.data.formats.labels import is_valid_class_name, normalize_class_name
from sarsynth.core.data.formats.manifest import MANIFEST_FILE, Manifest, apply_overrides
from sarsynth.core.data.formats.paths import get_stem, infer_split
from sarsynth.core.data.import_log import SkippedBox


class SampleBuilder:
    """Builds samples, and adds what is wrong with them to the errors of `inventory`.

    Attributes:
        skipped_boxes: The degenerate boxes so far, if `skip_invalid_boxes` is true.
    """

    def __init__(
        self, inventory: FileInventory, manifest: Manifest | None, skip_invalid_boxes: bool
    ) -> None:
        self._inventory = inventory
        self._skip_invalid_boxes = skip_invalid_boxes
        self._entries = {entry.file: entry for entry in manifest.samples} if manifest else {}
        self._class_aliases: Mapping[str, str] = manifest.class_aliases if manifest else {}
        self.skipped_boxes: list[SkippedBox] = []

    def build_sample(
        self,
        record: ImageRecord,
        size: tuple[int, int],
        match: LabelMatch | None,
        is_background: bool,
    ) -> Sample:
        """Return the sample of an image of `size` (width, height) pixels.

        Without `match`, the sample has no targets if `is_background`, and is otherwise unlabeled.
        """
        self._check_windows(record, size)
        annotations = self._convert_labels(match, size) if match else []
        entry = self._entries.get(record.file)
        is_labeled = match is not None or is_background
        if entry is not None and is_labeled:
            with collect_errors(self._inventory.errors, MANIFEST_FILE):
                annotations = apply_overrides(annotations, entry.amendments)
        sample = Sample(
            name=get_stem(record.file),
            image=self._inventory.root / record.file,
            width=size[0],
            height=size[1],
            boxes=tuple(box for box, _ in annotations) if is_labeled else None,
            outlines=tuple(outline for _, outline in annotations),
            tags=record.tags,
            split=record.split,
            windows=tuple(window for _, window in record.windows),
            unresolved=record.unresolved,
        )
        if entry is None:
            return sample
        # A YOLO export puts the samples without a split under `train`.
        is_unsplit = entry.split is None and infer_split(record.file) == "train"
        split = None if is_unsplit and not record.is_held_out else record.split
        return replace(
            sample,
            split=split,
            scores=entry.scores,
            origin=entry.origin,
            pseudo_labelled=entry.pseudo_labelled and is_labeled,
        )

    def _check_windows(self, record: ImageRecord, size: tuple[int, int]) -> None:
        width, height = size
        for location, window in record.windows:
            if not (
                0 < window.width <= width - window.x and 0 < window.height <= height - window.y
            ):
                message = f"the window is empty or leaves the {width} x {height} image"
                self._inventory.errors.append((location, message))

    def _convert_labels(self, match: LabelMatch, size: tuple[int, int]) -> list[Annotation]:
        labels, errors = match.labels, self._inventory.errors
        errors += labels.errors
        if all(labels.size) and labels.size != size:
            message = (
                f"is for a {labels.size[0]:g} x {labels.size[1]:g} image, but {match.image_file} "
                f"is {size[0]} x {size[1]}; label the image as it is now"
            )
            errors.append((labels.location, message))
        annotations = []
        for shape in labels.shapes:
            location = f"{match.label_file.file}, {shape.location}"
            name = normalize_class_name(shape.class_name)
            shape.class_name = self._class_aliases.get(name, name)
            if not is_valid_class_name(shape.class_name):
                message = f"the class name {shape.class_name!r} is empty or has a control character"
                errors.append((location, message))
            try:
                annotations.append(shape.to_annotation(*size))
            except ValueError as error:
                if self._skip_invalid_boxes:
                    self.skipped_boxes.append(SkippedBox(location=location, reason=str(error)))
                else:
                    remedy = "fix it, or set `skip_invalid_boxes` (--skip-invalid-boxes)"
                    errors.append((location, f"{error}; {remedy} to skip and list such boxes"))
        labels.shapes.clear()  # frees them, so that a dataset is not in memory in both forms
        return annotations
