"""Tests of fine-tuning a compact generator, and of what its batches emphasize."""

import numpy as np
import pytest
import torch

from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.data.slices import Slice
from sarsynth.core.diffusion.batch_sampler import TrainingBatchSampler
from sarsynth.core.diffusion.card import STARTERS_DIRECTORY, GeneratorCard
from sarsynth.core.diffusion.conditioning import Channel
from sarsynth.core.diffusion.models.compact import CompactDiffusionModel
from sarsynth.core.diffusion.training_data import load_training_data
from sarsynth.core.geometry.box import Box
from sarsynth.core.jobs.training.spec import TrainingSpec
from sarsynth.core.jobs.training.validation import resolve_generator_training_config
from sarsynth.core.training.progress import Progress
from tests.support.contexts import FakeJobContext, train_toy_generator
from tests.support.factories import create_speckle_image, write_dataset, write_image

SHIPS = STARTERS_DIRECTORY / "ships"


def load_ships(**changes):
    return CompactDiffusionModel.load(SHIPS, GeneratorCard.read(SHIPS).model_copy(update=changes))


def test_load_copies_a_trained_class_and_matches_tags_by_name():
    parent, child = load_ships(), load_ships(classes=["jet", "glider"], tags=["apron", "sea"])
    for old, new in zip(parent.children(), child.children(), strict=True):
        expected = old.unet.read_planes.weight[:, Channel.MASKS :].expand(-1, 2, -1, -1)
        assert torch.equal(new.unet.read_planes.weight[:, Channel.MASKS :], expected)
        assert torch.equal(new.tag_table[[0, 2]], old.tag_table[[0, 3]])
        assert not new.tag_table[1].any()


@pytest.mark.parametrize("is_fine_tuning", [False, True])
def test_only_training_from_scratch_updates_the_autoguidance_network(is_fine_tuning):
    model = load_ships() if is_fine_tuning else CompactDiffusionModel(GeneratorCard.read(SHIPS))
    with torch.no_grad():
        model.scene.tag_table += 1
    model.finish_step(progress=0.01)
    assert torch.equal(model.early_scene.tag_table, model.scene.tag_table) != is_fine_tuning


def test_batches_favor_rare_classes_and_the_pixels_of_targets():
    model = load_ships(classes=["common", "rare"])
    pixels = create_speckle_image(width=64, height=64)
    labels = ["common"] * 49 + ["rare"]
    slices = [Slice(pixels, (Box(32, 32, 20, 10, 0, label),), (), ()) for label in labels]
    sampler = TrainingBatchSampler(slices, model.generator_config, model.detail.level_config, True)
    batch = sampler.sample_batch("boxes", 500, np.random.default_rng(0), torch.device("cpu"))
    common, rare = batch.conditioning.channels[:, Channel.MASKS :, 32, 32].T
    assert rare.sum() / common.sum() > 2 / 49
    assert batch.valid_mask[:, 0, 32, 32].tolist() == pytest.approx((1 + common + rare).tolist())


def test_fine_tuning_without_inherited_labels_has_only_those_of_the_dataset(tmp_path):
    data = write_dataset(tmp_path / "data", labels=("barge",), tags=("ice",))
    context = FakeJobContext(tmp_path, data=data, ships=SHIPS)
    options = {"from_model": "ships", "inherit_labels": False, "scene_steps": None}
    card = GeneratorCard.read(train_toy_generator(context, **options))
    assert (card.classes, card.tags, card.class_table.names) == (["barge"], ["ice"], ("barge",))
    assert (card.sampler, card.steps, card.training["steps"]) == ("fast", 4, 3)
    assert card.training["preset"]["box_rate"] == 1e-3


def test_a_short_budget_reads_a_subset_and_reports_progress(tmp_path):
    write_image(tmp_path / "a.png", create_speckle_image(width=1000, height=1000))
    boxes = (Box(50, 50, 20, 10, 0, "ship"),)
    dataset = Dataset(Sample(str(i), tmp_path / "a.png", 1000, 1000, boxes) for i in range(5000))
    spec = TrainingSpec(dataset_id="data", name="m", minutes=0.1, box_samples=["4999"])
    config = resolve_generator_training_config(spec, dataset, None)
    fractions = []
    data = load_training_data(
        dataset, config, Progress(lambda *report: fractions.append(report[0]))
    )
    assert (len(data.slices), len(data.box_slices)) == (33, 1)
    assert fractions == sorted(fractions) and fractions[-1] > 0.9
