"""Label formats: one module for each, and the table of those that a dataset can be exported in."""

from collections.abc import Callable, Iterator
from typing import Literal

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.formats import coco, dota, voc, yolo_export

LabelFormat = Literal["dota", "yolo", "yolo-obb", "coco", "voc"]

# A writer yields the relative path and the content of each file of an export.
WRITERS: dict[LabelFormat, Callable[[Dataset], Iterator[tuple[str, bytes]]]] = {
    "dota": dota.write_dota,
    "yolo": yolo_export.write_yolo,
    "yolo-obb": yolo_export.write_yolo_obb,
    "coco": coco.write_coco,
    "voc": voc.write_voc,
}
