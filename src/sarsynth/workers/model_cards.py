"""Adds to the card of a new model what only the store knows: the dataset that it was trained on."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.report import SummaryStatistics
from sarsynth.core.geometry.box import Box
from sarsynth.core.model_card import CARD_FILE
from sarsynth.core.storage import Store
from sarsynth.core.storage.tables import JobRow


def record_training_dataset(store: Store, job: JobRow, model_directory: Path) -> None:
    """Add `dataset_id`, `dataset_name` and `box_sizes` to `data` in the card of `job`'s model."""
    # A curation job trains on real images only: those of its reference dataset, if it has one.
    dataset_id = job.spec.get("reference_dataset_id") or job.spec["dataset_id"]
    training = store.datasets.load(dataset_id).select_training()
    if job.kind != "training":
        training = training.select_real()
    card_path = model_directory / CARD_FILE
    card = json.loads(card_path.read_bytes())
    card["data"] |= {
        "dataset_id": dataset_id,
        "dataset_name": store.datasets.get(dataset_id).name,
        "box_sizes": _summarize_box_sizes(training, card["classes"]),
    }
    # The directory can be a stored stage, which a later attempt must find complete.
    temporary_path = card_path.with_name(f".{CARD_FILE}")
    temporary_path.write_text(json.dumps(card, indent=1) + "\n", "utf-8")
    temporary_path.replace(card_path)


def _summarize_box_sizes(dataset: Dataset, classes: list[str]) -> dict[str, Any]:
    """Return the range and median of the boxes' longer and shorter side, in pixels, by class."""
    boxes_by_class: dict[str, list[Box]] = defaultdict(list)
    for sample in dataset:
        for box in sample.boxes or ():
            if not box.difficult and box.label in classes:
                boxes_by_class[box.label].append(box)
    return {
        label: {
            "length": SummaryStatistics.from_values([max(b.w, b.h) for b in boxes]).model_dump(),
            "width": SummaryStatistics.from_values([min(b.w, b.h) for b in boxes]).model_dump(),
        }
        for label, boxes in sorted(boxes_by_class.items())
    }
