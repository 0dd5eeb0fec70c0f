"""Influence scores of the compact detector with EK-FAC, compared with LiSSA and kronfluence."""

import tempfile

import numpy as np
import torch
from kronfluence import Analyzer, FactorArguments, Task, prepare_model
from torch import nn

from benchmarks.speed.timing import DEVICE, ON_GPU, measure_seconds, print_comparison
from sarsynth.core.curation.influence import (
    DEFAULT_LISSA_STEP_COUNT,
    InfluenceScorer,
    fit_influence_state,
)
from sarsynth.core.curation.inverse_hessian import Ekfac
from sarsynth.core.data.crops import Crop
from sarsynth.core.data.slices import Slice
from sarsynth.core.detection.config import BUILT_IN_ARCHITECTURES, resolve_detector_training_config
from sarsynth.core.detection.models.compact import CompactDetector
from sarsynth.core.detection.trainer import DetectorTrainer
from sarsynth.core.training.device import use_full_precision
from sarsynth.core.training.distributed import DistributedGroup
from sarsynth.core.training.optimizers import MatrixConv
from sarsynth.core.training.time_budget import TimeBudget
from tests.support.exact_hessian import TwoLevelHead, compute_rank_correlation
from tests.support.factories import create_random_box, create_speckle_image

TRAINING_SLICE_COUNT = 200
CANDIDATE_COUNT = 1000
SLICE_SIZE = 256  # pixels
DETECTOR_STEP_COUNT = 150
KRONFLUENCE_BATCH_SIZE = 8


class DetectionTask(Task):
    """The detector's loss as a kronfluence task. A batch is a tensor of indices into `slices`."""

    def __init__(self, slices: list[Slice], tracked_module_names: list[str]) -> None:
        self._slices = slices
        self._tracked_module_names = tracked_module_names

    def compute_train_loss(self, batch: torch.Tensor, model: nn.Module, sample: bool = False):
        """Return the summed loss of the batch."""
        crops = [Crop.from_slice(self._slices[index], 32) for index in batch.tolist()]
        return len(batch) * model.compute_loss(crops)

    compute_measurement = compute_train_loss

    def get_influence_tracked_modules(self) -> list[str]:
        """Return the names of the layers whose parameters the score covers."""
        return self._tracked_module_names


def convert_to_conv2d(layer: MatrixConv) -> nn.Conv2d:
    """Return an `nn.Conv2d` with the weights of `layer`, whose stride must be 1."""
    out_channels, kernel_size, _, in_channels = layer.kernel_shape
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False)
    conv.weight.data = layer.matrix.data.view(layer.kernel_shape).permute(0, 3, 1, 2)
    return conv


def replace_matrix_convolutions(detector: CompactDetector) -> None:
    """Convert the neck and head to `nn.Conv2d`, because kronfluence tracks no custom layers."""
    for component in detector.get_neck_and_head():
        for name, layer in list(component.named_modules()):
            if isinstance(layer, MatrixConv):
                component.set_submodule(name, convert_to_conv2d(layer))


@use_full_precision()
def run_kronfluence(detector: CompactDetector, slices: list[Slice]) -> None:
    """Fit kronfluence's EK-FAC and score the candidates. This modifies `detector`."""
    replace_matrix_convolutions(detector)
    names = [name for name, layer in detector.named_modules() if isinstance(layer, nn.Conv2d)]
    task = DetectionTask(slices, names)
    indices = list(range(len(slices)))
    with tempfile.TemporaryDirectory() as output_directory:
        analyzer = Analyzer(
            analysis_name="benchmark",
            model=prepare_model(detector, task),
            task=task,
            cpu=not ON_GPU,
            disable_tqdm=True,
            output_dir=output_directory,
        )
        analyzer.fit_all_factors(
            "factors",
            indices[:TRAINING_SLICE_COUNT],
            KRONFLUENCE_BATCH_SIZE,
            factor_args=FactorArguments(use_empirical_fisher=True),
        )
        analyzer.compute_self_scores(
            "scores", "factors", indices[TRAINING_SLICE_COUNT:], KRONFLUENCE_BATCH_SIZE
        )


def compute_scores(detector: CompactDetector, slices: list[Slice], use_lissa: bool) -> list[float]:
    """Score the candidates with the paper's LiSSA score, or else with EK-FAC self-influence."""
    training_slices = slices[:TRAINING_SLICE_COUNT]
    target_slices = training_slices if use_lissa else None
    state = fit_influence_state(detector, training_slices, target_slices, use_lissa, TimeBudget())
    scorer = InfluenceScorer(detector, state)
    return [scorer.score(candidate) for candidate in slices[TRAINING_SLICE_COUNT:]]


def compute_correlation_with_exact_scores() -> float:
    """Return the rank correlation of EK-FAC and exact self-influence on a small model."""
    head = TwoLevelHead()
    ekfac = Ekfac.fit(head.parameters, head.training_gradients, head.training_gradients)
    scores = torch.stack(list(map(ekfac.compute_squared_norm, head.candidate_gradients)))
    return compute_rank_correlation(scores, head.compute_exact_squared_norms())


def create_slices() -> list[Slice]:
    """Return the training slices, followed by the candidates. Each has one box."""
    rng = np.random.default_rng(0)
    slices = []
    for seed in range(TRAINING_SLICE_COUNT + CANDIDATE_COUNT):
        boxes = (create_random_box(rng),)
        pixels = create_speckle_image(boxes, SLICE_SIZE, SLICE_SIZE, seed=seed)
        slices.append(Slice(pixels, boxes, (), ()))
    return slices


def main() -> None:
    """Print one row for each baseline, and the accuracy of EK-FAC."""
    slices = create_slices()
    detector = CompactDetector(["ship"]).to(DEVICE)
    architecture = BUILT_IN_ARCHITECTURES["compact"]
    config = resolve_detector_training_config(architecture, "default", None, None)
    trainer = DetectorTrainer(
        detector, slices[:TRAINING_SLICE_COUNT], config, 0, DETECTOR_STEP_COUNT
    )
    list(trainer.run(DistributedGroup()))

    task_name = f"influence, setup and {CANDIDATE_COUNT:,} slices"
    seconds = measure_seconds(lambda: compute_scores(detector, slices, use_lissa=False))
    lissa_seconds = measure_seconds(lambda: compute_scores(detector, slices, use_lissa=True))
    print_comparison(task_name, seconds, f"LiSSA, {DEFAULT_LISSA_STEP_COUNT} steps", lissa_seconds)
    kronfluence_seconds = measure_seconds(lambda: run_kronfluence(detector, slices))
    print_comparison(task_name, seconds, "kronfluence", kronfluence_seconds)
    print(f"rank correlation with the exact scores: {compute_correlation_with_exact_scores():.3f}")


if __name__ == "__main__":
    main()
