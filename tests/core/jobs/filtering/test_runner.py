"""Tests of the filtering job."""

from dataclasses import replace

import numpy as np
import pytest

from sarsynth.core.data.class_table import ClassTable
from sarsynth.core.data.dataset import Dataset, Provenance
from sarsynth.core.data.histograms import save_histograms
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.detection.models.base import Detector
from sarsynth.core.diffusion.card import STARTERS_DIRECTORY, GeneratorCard, OutputStatistics
from sarsynth.core.geometry.box import Box
from sarsynth.core.jobs.filtering.runner import run_filtering
from sarsynth.core.jobs.filtering.spec import FilteringSpec
from tests.support.contexts import FakeJobContext
from tests.support.factories import create_speckle_image, measure_contrast
from tests.support.samples import create_checkerboard, write_background_dataset

ORIGIN = Provenance("generator", (), seed=0, steps=1, guidance=1)
DETECTOR_INPUTS = {"reference_dataset_id": "real", "detector": "trained"}
MISLABELLED_NAMES = ["missing", "spurious", "shifted"]


def filter_candidates(context, **options):
    return run_filtering(FilteringSpec(dataset_id="candidates", **options), context)


def list_dropped_names(dataset, step):
    return [sample.name for sample in dataset.all_samples if sample.dropped == step]


def test_filtering_drops_by_clarity_then_matches_the_training_reference(tmp_path):
    # Without the first image, the standardized means are -1.22, 0 and 1.22.
    images = [create_checkerboard(*pair) for pair in ((250, 1), (100, 9), (140, 8), (180, 7))]
    real_images = [create_checkerboard(mean, 2) for mean in (20, 30, 40)]
    training = write_background_dataset(tmp_path / "train", real_images)
    test = write_background_dataset(tmp_path / "test", [create_checkerboard(200, 2)], split="test")
    context = FakeJobContext(
        tmp_path,
        candidates=write_background_dataset(tmp_path / "candidates", images),
        real=Dataset([*training, *test]),
    )
    output = filter_candidates(context, reference_dataset_id="real")
    samples = output.dataset.all_samples
    assert [sample.read_pixels().mean() for sample in output.dataset] == [20, 30, 40]
    assert [sample.dropped for sample in samples] == ["clarity", None, None, None]
    assert samples[0].scores["clarity"] == pytest.approx(64)
    assert output.serialize_summary() == {"candidates": 4, "kept": 3, "dropped": {"clarity": 1}}


def test_filtering_skips_held_out_samples_and_real_ones_among_generated(tmp_path):
    images = [create_checkerboard(90, amplitude) for amplitude in (5, 6, 7, 8)]
    generated = write_background_dataset(tmp_path / "generated", images, origin=ORIGIN)
    (real,) = write_background_dataset(tmp_path / "real", [create_checkerboard(90, 1)])
    skipped = (real, replace(real, split="val", origin=ORIGIN))
    context = FakeJobContext(tmp_path, candidates=Dataset([*skipped, *generated]))
    samples = filter_candidates(context, steps=["clarity"]).dataset.all_samples
    assert samples[:2] == skipped
    assert [sample.dropped for sample in samples[2:]] == ["clarity", None, None, None]


@pytest.mark.parametrize(("amplitude", "expected_means"), [(2, []), (3, [40])])
def test_single_slice_is_filtered_by_its_generator_statistics(tmp_path, amplitude, expected_means):
    # The clarity threshold is the 30th percentile, 400. The mean of 110 is at +0.2 standard
    # deviations, which is 50 among the real means.
    output = OutputStatistics(mean_grey=100, mean_grey_std=50, clarities=range(100, 1200, 100))
    card = GeneratorCard.read(STARTERS_DIRECTORY / "ships")
    card.model_copy(update={"output": output}).write(tmp_path)
    save_histograms((create_checkerboard(mean, 2) for mean in (20, 30, 40, 140, 10, 5)), tmp_path)
    images = [create_checkerboard(110, amplitude)]
    candidates = write_background_dataset(tmp_path / "candidates", images, origin=ORIGIN)
    context = FakeJobContext(tmp_path, candidates=candidates, generator=tmp_path)
    filtered = filter_candidates(context, preset="svddd").dataset
    assert [sample.read_pixels().mean() for sample in filtered] == expected_means


def filter_similar_slices(directory, **options):
    """Return the pixels before and after HSGAGM, with the histograms of the `vehicles` starter."""
    target = Box(48, 40, 30, 12, 30, "vehicle")
    images = [create_speckle_image([target], level=28 + seed / 2, seed=seed) for seed in range(6)]
    context = FakeJobContext(
        directory,
        candidates=write_background_dataset(directory / "candidates", images, origin=ORIGIN),
        generator=STARTERS_DIRECTORY / "vehicles",
    )
    filtered = filter_candidates(context, steps=["hsgagm"], **options).dataset
    return np.array(images, float), np.array([sample.read_pixels() for sample in filtered], float)


def test_hsgagm_without_a_reference_changes_no_pixel_by_over_10_percent(tmp_path):
    before, after = filter_similar_slices(tmp_path)
    assert (np.abs(after - before) <= 0.1 * before).all() and (after != before).any()


def test_svddd_preset_spreads_similar_slices_over_the_stored_histograms(tmp_path):
    before, after = filter_similar_slices(tmp_path, preset="svddd")
    assert after.mean(axis=(1, 2)).std() > 5 * before.mean(axis=(1, 2)).std()


def test_default_filtering_does_not_match_a_target_to_a_background_histogram(tmp_path):
    ship = Box(48, 40, 40, 14, 30, "ship")
    real_images = [
        create_speckle_image(level=33, seed=1),
        create_speckle_image([ship], level=18, seed=2),
        *[create_checkerboard(200, 9)] * 2,
    ]
    image = create_speckle_image([ship], level=22, seed=3)
    context = FakeJobContext(
        tmp_path,
        candidates=write_background_dataset(tmp_path / "candidates", [image]),
        real=write_background_dataset(tmp_path / "real", real_images),
    )
    (matched,) = filter_candidates(context, reference_dataset_id="real").dataset
    assert measure_contrast(matched.read_pixels(), ship) > 6


def test_filtering_keeps_the_class_table(tmp_path, toy_data):
    class_table = ClassTable(("ship", "unused", "buoy"), {"ship": 7, "unused": 2, "buoy": 5})
    context = FakeJobContext(tmp_path, candidates=Dataset(load_dataset(toy_data), class_table))
    assert filter_candidates(context, steps=["clarity"]).dataset.class_table == class_table


def test_audit_drops_mislabelled_samples_and_locates_their_errors(curation_context):
    output = filter_candidates(curation_context, **DETECTOR_INPUTS, steps=["audit"])
    assert list_dropped_names(output.dataset, "audit") == MISLABELLED_NAMES
    scores_by_name = {sample.name: sample.scores for sample in output.dataset.all_samples}
    for name, error_kind in (("missing", "unboxed_target"), ("spurious", "empty_box")):
        scores = scores_by_name[name]
        assert scores[error_kind] == scores["audit"]
        assert (scores["audit_x"], scores["audit_y"]) == pytest.approx((95, 50), abs=3)
    assert output.summary.dropped == {"audit": 3} and output.summary.unlabelled == 1


def test_audit_keeps_a_correct_box_that_the_detector_misses(curation_context, monkeypatch):
    # The first run caches the box classifier, whose training uses the detector's predictions.
    filter_candidates(curation_context, **DETECTOR_INPUTS, steps=["audit"])
    monkeypatch.setattr(Detector, "predict", lambda *_: [])
    filtered = filter_candidates(curation_context, **DETECTOR_INPUTS, steps=["audit"]).dataset
    kept_names = {sample.name for sample in filtered}
    assert "correct" in kept_names and "spurious" not in kept_names


def test_influence_drops_the_mislabelled_fraction(curation_context):
    options = {"steps": ["influence"], "influence_drop": 0.5}
    filtered = filter_candidates(curation_context, **DETECTOR_INPUTS, **options).dataset
    assert list_dropped_names(filtered, "influence") == MISLABELLED_NAMES
