"""The endpoints that queue a job, one per job kind."""

from fastapi import APIRouter, Response

from sarsynth.api.job_submitter import JOB_ROUTE_OPTIONS, JobSubmitterDep
from sarsynth.api.json_body import JsonBodyRoute
from sarsynth.core.jobs.augmentation.spec import AugmentationSpec
from sarsynth.core.jobs.evaluation.spec import EvaluationSpec
from sarsynth.core.jobs.filtering.spec import FilteringSpec
from sarsynth.core.jobs.generation.spec import GenerationSpec
from sarsynth.core.jobs.prediction.spec import PredictionSpec
from sarsynth.core.jobs.scoring.spec import ScoringSpec
from sarsynth.core.jobs.slicing.spec import SlicingSpec
from sarsynth.core.jobs.splitting.spec import SplittingSpec
from sarsynth.core.jobs.tagging.spec import TaggingSpec
from sarsynth.core.jobs.training.spec import TrainingSpec

router = APIRouter(prefix="/v1", tags=["work"], route_class=JsonBodyRoute)


@router.post("/generations", name="generate", **JOB_ROUTE_OPTIONS)
async def submit_generation(spec: GenerationSpec, submitter: JobSubmitterDep) -> Response:
    """Generate labelled slices from boxes and a prompt."""
    return await submitter.submit(spec)


@router.post("/trainings", name="train", **JOB_ROUTE_OPTIONS)
async def submit_training(spec: TrainingSpec, submitter: JobSubmitterDep) -> Response:
    """Train a generator or a detector on a dataset."""
    return await submitter.submit(spec)


@router.post("/filterings", name="filter_slices", **JOB_ROUTE_OPTIONS)
async def submit_filtering(spec: FilteringSpec, submitter: JobSubmitterDep) -> Response:
    """Apply any of the clarity filter, HSGAGM, the label audit and the influence filter."""
    return await submitter.submit(spec)


@router.post("/scorings", name="score", **JOB_ROUTE_OPTIONS)
async def submit_scoring(spec: ScoringSpec, submitter: JobSubmitterDep) -> Response:
    """Create a copy of a dataset with clarity, audit and influence scores for its samples."""
    return await submitter.submit(spec)


@router.post("/augmentations", name="augment", **JOB_ROUTE_OPTIONS)
async def submit_augmentation(spec: AugmentationSpec, submitter: JobSubmitterDep) -> Response:
    """Create a copy of a dataset with curated synthetic slices in its training split."""
    return await submitter.submit(spec)


@router.post("/evaluations", name="evaluate", **JOB_ROUTE_OPTIONS)
async def submit_evaluation(spec: EvaluationSpec, submitter: JobSubmitterDep) -> Response:
    """Train detectors with and without synthetic slices, and compare their accuracy."""
    return await submitter.submit(spec)


@router.post("/predictions", name="predict", **JOB_ROUTE_OPTIONS)
async def submit_prediction(spec: PredictionSpec, submitter: JobSubmitterDep) -> Response:
    """Create a copy of a dataset with a stored detector's boxes and their confidences."""
    return await submitter.submit(spec)


@router.post("/slicings", name="slice_scenes", **JOB_ROUTE_OPTIONS)
async def submit_slicing(spec: SlicingSpec, submitter: JobSubmitterDep) -> Response:
    """Crop large scenes into slices, with their boxes."""
    return await submitter.submit(spec)


@router.post("/splittings", name="split_dataset", **JOB_ROUTE_OPTIONS)
async def submit_splitting(spec: SplittingSpec, submitter: JobSubmitterDep) -> Response:
    """Create a copy of a dataset with new splits, with overlapping images in the same split."""
    return await submitter.submit(spec)


@router.post("/taggings", name="suggest_tags", **JOB_ROUTE_OPTIONS)
async def submit_tagging(spec: TaggingSpec, submitter: JobSubmitterDep) -> Response:
    """Assign to each untagged slice the tags of the most similar tagged slices."""
    return await submitter.submit(spec)
