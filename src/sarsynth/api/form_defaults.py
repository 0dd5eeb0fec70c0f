"""The defaults that the page's forms display and that OpenAPI lacks.

A spec's schema has a null default where a preset or the dataset supplies the value. These routes
serve only the page, so they are not in the OpenAPI document.
"""

from typing import Any, get_args

from fastapi import APIRouter

from sarsynth.api.deletion import detect_deletion
from sarsynth.api.dependencies import DatasetIdDep, StoreDep
from sarsynth.core.curation.config import CurationConfig
from sarsynth.core.fields import PresetName
from sarsynth.core.jobs.augmentation.spec import AugmentationSpec
from sarsynth.core.jobs.augmentation.validation import compute_target_count
from sarsynth.core.jobs.filtering.spec import FilteringSpec
from sarsynth.core.jobs.scoring.spec import ScoringSpec
from sarsynth.core.jobs.training.spec import TrainingSpec

router = APIRouter(prefix="/forms", include_in_schema=False)

_PLACEHOLDER_DATASET_ID = "any"  # a spec requires one, but no preset depends on it


@router.get("/metadata")
def get_form_metadata() -> dict[str, Any]:
    """Return `preset_defaults` by preset, spec name and field, and `training_fields_by_kind`."""
    return {
        "preset_defaults": {name: _resolve_defaults(name) for name in get_args(PresetName)},
        "training_fields_by_kind": TrainingSpec.fields_by_kind,
    }


@router.get("/datasets/{dataset_id}/augmentation-count")
def get_augmentation_count(dataset_id: DatasetIdDep, preset: PresetName, store: StoreDep) -> int:
    """Return the number of slices that an augmentation adds without `count` and `ratio`."""
    with detect_deletion(lambda: store.datasets.get(dataset_id)):
        real = store.datasets.load(dataset_id).select_real()
    return compute_target_count(AugmentationSpec(dataset_id=dataset_id, preset=preset), real)


def _resolve_defaults(preset: PresetName) -> dict[str, dict[str, Any]]:
    augmentation = AugmentationSpec(dataset_id=_PLACEHOLDER_DATASET_ID, preset=preset)
    filtering = FilteringSpec(dataset_id=_PLACEHOLDER_DATASET_ID, preset=preset)
    scoring = ScoringSpec(dataset_id=_PLACEHOLDER_DATASET_ID, preset=preset)
    augmentation_defaults = {
        "minutes": augmentation.time_budget_minutes,
        "from_model": augmentation.parent_model,
        "layouts": augmentation.layout_kind,
        "guess_boxes": augmentation.uses_pseudo_labels,
        "balance_classes": bool(augmentation.balance_classes),
    }
    return {
        "AugmentationSpec": augmentation_defaults
        | _convert_to_fields(augmentation.resolve_curation_config()),
        "FilteringSpec": _convert_to_fields(filtering.resolve_curation_config()),
        "ScoringSpec": _convert_to_fields(scoring.resolve_curation_config()),
    }


def _convert_to_fields(config: CurationConfig) -> dict[str, Any]:
    """Return the values of `config` by the names of the spec fields that override them."""
    return {
        "steps": config.steps,
        "clarity_drop": config.clarity_drop,
        "hsgagm_choice": config.hsgagm_choice,
        "audit_doubt": config.audit_threshold,
        "influence_drop": config.influence_drop,
        "influence_score": config.influence_score,
        "influence_solver": config.influence_solver,
    }
