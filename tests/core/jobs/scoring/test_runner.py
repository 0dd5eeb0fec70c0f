"""Tests of the scoring job."""

import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file

from sarsynth.core.curation import factory
from sarsynth.core.data.class_table import ClassTable
from sarsynth.core.data.dataset import Dataset
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.errors import InputError
from sarsynth.core.jobs.scoring.runner import run_scoring, run_scoring_shard
from sarsynth.core.jobs.scoring.spec import ScoringShardSpec, ScoringSpec
from sarsynth.core.model_card import CACHE_DIRECTORY
from tests.support.contexts import FakeJobContext

INPUTS = {"dataset_id": "candidates", "reference_dataset_id": "real", "detector": "trained"}


def list_scores(dataset):
    return [sample.scores for sample in dataset]


def raise_on_fit(detector, training_slices, *arguments, **options):
    raise RuntimeError(f"fitted on {len(training_slices)} slice")


@pytest.mark.parametrize("options", [{"preset": "svddd"}, {"influence_score": "validation"}])
def test_influence_is_fitted_once_for_a_detector_and_reference(
    curation_context, monkeypatch, options
):
    spec = ScoringSpec(**INPUTS, steps=["clarity", "influence"], **options)
    scored = run_scoring(spec, curation_context).dataset
    monkeypatch.setattr(factory, "fit_influence_state", raise_on_fit)
    assert list_scores(run_scoring(spec, curation_context).dataset) == list_scores(scored)
    assert [sample.name for sample in scored if "influence" not in sample.scores] == ["unlabelled"]
    assert len(scored) == 7 and all("clarity" in sample.scores for sample in scored)


@pytest.mark.parametrize("is_shard", [False, True])
def test_solution_cached_without_the_lissa_version_is_not_reused(
    tmp_path, ships, ship_detector, monkeypatch, is_shard
):
    detector_directory = shutil.copytree(ship_detector, tmp_path / "detector")
    cache_directory = detector_directory / CACHE_DIRECTORY
    cache_directory.mkdir(exist_ok=True)
    outdated_path = cache_directory / "influence-training-lissa-data-real-1.safetensors"
    save_file({"direction": torch.zeros(1)}, outdated_path)
    dataset = Dataset(load_dataset(ships).select_training().samples[:1])
    context = FakeJobContext(tmp_path, data=dataset, trained=detector_directory)
    monkeypatch.setattr(context, "fetch_parent_stage", lambda name: detector_directory)
    monkeypatch.setattr(factory, "fit_influence_state", raise_on_fit)

    spec = ScoringSpec(dataset_id="data", detector="trained", preset="svddd", steps=["influence"])
    run_job = run_scoring
    if is_shard:
        run_job, spec = run_scoring_shard, ScoringShardSpec(request=spec, start=0, stop=1)
    with pytest.raises(RuntimeError, match="fitted on 1 slice"):
        run_job(spec, context)


def test_scoring_rejects_a_detector_trained_on_test_images(tmp_path, ships, ship_detector):
    directory = shutil.copytree(ships, tmp_path / "leaked")
    (directory / "train/images/0.png").replace(directory / "test/images/48.png")
    (directory / "train/labelTxt/0.txt").unlink()
    context = FakeJobContext(tmp_path, data=directory, trained=ship_detector)
    with pytest.raises(InputError, match="was trained on test/48,"):
        run_scoring(ScoringSpec(dataset_id="data", detector="trained"), context)


def test_scoring_reports_overlap_between_splits_without_failing(tmp_path, ships, ship_detector):
    first, second, *_ = load_dataset(ships).select_training()
    dataset = Dataset([first, second, replace(first, split="test")])
    context = FakeJobContext(tmp_path, data=dataset, trained=ship_detector)
    spec = ScoringSpec(dataset_id="data", detector="trained", steps=["influence"])
    assert list(run_scoring(spec, context).summary.overlap) == ["splits"]


def test_sharded_scoring_equals_unsharded_scoring(curation_context):
    expected = run_scoring(ScoringSpec(**INPUTS), curation_context).dataset
    curation_context.work_sizes = replace(curation_context.work_sizes, scoring_shard_size=3)
    sharded = run_scoring(ScoringSpec(**INPUTS), curation_context).dataset
    assert curation_context.fetch_parent_stage("judge").exists()
    assert list_scores(sharded) == list_scores(expected)


def test_scoring_keeps_the_class_table(tmp_path, toy_data):
    class_table = ClassTable(("ship", "unused", "buoy"), {"ship": 7, "unused": 2, "buoy": 5})
    context = FakeJobContext(tmp_path, data=Dataset(load_dataset(toy_data), class_table))
    output = run_scoring(ScoringSpec(dataset_id="data", steps=["clarity"]), context)
    assert output.dataset.class_table == class_table
