"""Runs the prediction job."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from sarsynth.core.data.class_table import ClassTable
from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.detection.factory import load_detector
from sarsynth.core.geometry.nms import Detection
from sarsynth.core.jobs.context import JobContext, JobOutput
from sarsynth.core.jobs.prediction.result import PredictionSummary
from sarsynth.core.jobs.prediction.spec import PredictionSpec
from sarsynth.core.training.device import select_device
from sarsynth.core.training.progress import Progress

_CONFIDENCE_DECIMALS = 4


def run_prediction(spec: PredictionSpec, context: JobContext) -> JobOutput[PredictionSummary]:
    """Return the dataset's images with the detector's boxes in place of their own annotations."""
    dataset = context.fetch_dataset(spec.dataset_id)
    detector = load_detector(
        context.fetch_model_directory(spec.detector),
        context.architectures,
        select_device(context.device),
    )
    progress = Progress(context.report_progress)
    samples = []
    for index, sample in enumerate(dataset):
        sample_progress = progress.select_range(index / len(dataset), (index + 1) / len(dataset))
        detections = detector.predict(sample.read_pixels(), spec.min_score, sample_progress)
        samples.append(_replace_annotations(sample, detections))

    box_counts = Counter(box.label for sample in samples for box in sample.boxes or ())
    summary = PredictionSummary(
        image_count=len(samples),
        box_count=box_counts.total(),
        boxes_by_class={name: box_counts[name] for name in detector.classes},
    )
    return JobOutput(summary, Dataset(samples, ClassTable.from_names(detector.classes)))


def _replace_annotations(sample: Sample, detections: Sequence[Detection]) -> Sample:
    """Return `sample` with `detections`, and without the fields that describe its former boxes."""
    return replace(
        sample,
        boxes=tuple(box for box, _ in detections),
        confidences=tuple(round(score, _CONFIDENCE_DECIMALS) for _, score in detections),
        outlines=(),
        unresolved=(),
        scores={},
    )
