"""`manifest.json`: what an export's label format cannot hold. Its field names are published."""

import json
from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict, Field

from sarsynth.core.data.class_table import ClassTable
from sarsynth.core.data.dataset import Annotation, Provenance, Split
from sarsynth.core.data.formats.inventory import FileInventory, collect_errors
from sarsynth.core.data.formats.labels import is_valid_class_name

MANIFEST_FILE = "manifest.json"
MANIFEST_VERSION = 1
REAL_CONFIG_FILE = "data_real.yaml"
REAL_LIST_FILE = "real_images.txt"
_CENTER_TOLERANCE_PIXELS = 0.1


class BoxOverride(BaseModel):
    """A box that the label file represents inexactly, or not at all."""

    model_config = ConfigDict(allow_inf_nan=False)

    written_at: tuple[float, float] | None  # the center, in pixels, of the box in the label file
    corners: tuple[float, ...] = Field(min_length=8, max_length=8)
    label: str
    difficult: bool

    @classmethod
    def from_annotation(
        cls, annotation: Annotation, written_at: tuple[float, float] | None
    ) -> BoxOverride:
        """Build the override that restores `annotation`."""
        return cls(
            written_at=written_at,
            corners=tuple(value for corner in annotation.outline for value in corner),
            label=annotation.box.label,
            difficult=annotation.box.difficult,
        )


class ManifestEntry(BaseModel):
    """One sample. `file` is the path of its image, or None if a filter dropped it."""

    model_config = ConfigDict(allow_inf_nan=False)

    name: str
    file: str | None
    split: Split | None
    tags: tuple[str, ...]
    scores: dict[str, float]
    origin: Provenance | None
    dropped: str | None
    amendments: Sequence[BoxOverride] = Field((), exclude_if=lambda amendments: not amendments)
    pseudo_labelled: bool = Field(False, exclude_if=lambda flag: not flag)
    # In the order of the label file. An import ignores them, since the user may have edited it.
    confidences: tuple[float, ...] = Field((), exclude_if=lambda confidences: not confidences)


class Manifest(BaseModel):
    """The classes and the samples of an export."""

    sarsynth_format: int
    classes: list[str]  # in order: the index is the YOLO class id
    coco_ids: dict[str, int] = Field({}, exclude_if=lambda ids: not ids)
    # The class of each name that the label files spell differently.
    class_aliases: dict[str, str] = Field({}, exclude_if=lambda aliases: not aliases)
    samples: list[ManifestEntry]

    def complete_class_table(self, declared: ClassTable) -> ClassTable:
        """Add the manifest's classes to those of the label files, which have priority."""
        names = declared.names or tuple(filter(is_valid_class_name, self.classes))
        coco_ids = {name: self.coco_ids[name] for name in names if name in self.coco_ids}
        return ClassTable.merge([declared, ClassTable(names, coco_ids)])


def read_manifest(inventory: FileInventory) -> Manifest | None:
    """Return the manifest at the root, or None if there is none or it is another tool's."""
    for file in inventory.list_pending(".json"):
        if file.lower() != MANIFEST_FILE:
            continue
        with collect_errors(inventory.errors, file):
            content = json.loads((inventory.root / file).read_bytes())
            if not (isinstance(content, dict) and "sarsynth_format" in content):
                return None
            inventory.mark_used(file)
            if content["sarsynth_format"] != MANIFEST_VERSION:
                raise ValueError("a newer sarsynth wrote it; upgrade to read it")
            for subset_file in inventory.list_pending(".yaml", ".txt"):
                if subset_file in (REAL_CONFIG_FILE, REAL_LIST_FILE):
                    inventory.ignore(subset_file, "selects the real images of an export")
            return Manifest.model_validate(content)
    return None


def apply_overrides(
    annotations: Sequence[Annotation], overrides: Sequence[BoxOverride]
) -> list[Annotation]:
    """Return `annotations` with the original of each overridden box.

    A box that the user has since moved, relabeled or deleted stays as the user left it.

    Raises:
        ValueError: The corners of an override enclose no area.
    """
    results = list(annotations)
    if not overrides:
        return results
    from scipy.spatial import KDTree  # here, since it would add 0.3 s to every CLI command

    tree = KDTree([(box.cx, box.cy) for box, _ in annotations]) if annotations else None
    restored_indices = set()
    for override in overrides:
        original = Annotation.from_coordinates(override.corners, override.label, override.difficult)
        if override.written_at is None:
            results.append(original)
        elif tree is not None:
            for index in sorted(
                tree.query_ball_point(override.written_at, _CENTER_TOLERANCE_PIXELS)
            ):
                if index not in restored_indices and annotations[index].box.label == override.label:
                    results[index] = original
                    restored_indices.add(index)
                    break
    return results
