"""Tests of the generation job: layouts from a dataset, and the class table of the output."""

from pathlib import Path

import pytest

from sarsynth.core import limits
from sarsynth.core.data.class_table import ClassTable
from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.data.loader import load_dataset
from sarsynth.core.diffusion.card import STARTERS_DIRECTORY, GeneratorCard
from sarsynth.core.diffusion.layout_sampler import LayoutSampler
from sarsynth.core.errors import InputError
from sarsynth.core.geometry.box import Box
from sarsynth.core.jobs.generation.runner import run_generation
from sarsynth.core.jobs.generation.sharding import is_single_shard
from sarsynth.core.jobs.generation.spec import GenerationSpec
from sarsynth.core.jobs.generation.validation import resolve_layout_source
from tests.support.contexts import FakeJobContext, train_toy_generator

SHIPS_DIRECTORY = STARTERS_DIRECTORY / "ships"
SEED = 5
BOAT = Box(30, 30, 24, 9, 40, "boat")
BOATS = Dataset([Sample("a", Path(), 64, 64, (BOAT,)), Sample("b", Path(), 96, 64, (BOAT,))])


class ShardRecordingContext(FakeJobContext):
    """Records the shards of a job in `shard_specs`, without running them."""

    def run_shards(self, create_specs, stage):
        self.shard_specs = create_specs()
        return []


def validate_request(dataset, count, kind="fresh"):
    source = {"dataset_id": "data", "kind": kind}
    spec = GenerationSpec(
        model="ships", layouts_from=source, count=count, seed=SEED, steps=1, guidance=1
    )
    card = GeneratorCard.read(SHIPS_DIRECTORY)
    return resolve_layout_source(spec, spec.layouts_from, dataset, card)


def sample_expected_layouts(count):
    return map(LayoutSampler(BOATS, "data", "fresh", SEED).sample_layout, range(count))


def test_validation_keeps_layouts_from_and_samples_no_layout():
    spec = validate_request(BOATS, 50_000)
    assert spec.layouts is None and spec.layouts_from and spec.count == 50_000
    assert (spec.width, spec.height) == (96, 64) and not is_single_shard(spec)


@pytest.mark.parametrize(
    ("box_count", "count", "expected_message"),
    [(limits.MAX_BOXES + 1, 1, "smaller slices"), (limits.MAX_BOXES, 50_000, "lower `count`")],
)
def test_validation_rejects_layouts_with_too_many_boxes(box_count, count, expected_message):
    dataset = Dataset([Sample("a", Path(), 64, 64, (BOAT,) * box_count)])
    with pytest.raises(InputError, match=expected_message):
        validate_request(dataset, count, "training")


def test_runner_samples_the_layouts(tmp_path):
    context = FakeJobContext(tmp_path, data=BOATS, ships=SHIPS_DIRECTORY)
    samples = run_generation(validate_request(BOATS, 3), context).dataset.samples
    for index, (sample, layout) in enumerate(zip(samples, sample_expected_layouts(3), strict=True)):
        (box,) = sample.boxes
        assert (box.corners == layout.boxes[0].corners).all() and box.label == "ship"
        assert (sample.width, sample.origin.seed) == (layout.width, SEED + index)


def test_each_shard_gets_its_own_layouts(tmp_path):
    context = ShardRecordingContext(tmp_path, data=BOATS, ships=SHIPS_DIRECTORY)
    run_generation(validate_request(BOATS, 300), context)
    layouts = [layout for shard in context.shard_specs for layout in shard.request.layouts]
    expected = [layout.boxes[0].cx for layout in sample_expected_layouts(300)]
    assert len(context.shard_specs) == 2
    assert [layout.boxes[0].cx for layout in layouts] == expected


def test_generator_and_its_slices_keep_the_class_ids_of_the_dataset(tmp_path, toy_data):
    class_table = ClassTable(("ship", "wreck", "buoy"), {"ship": 4, "wreck": 2, "buoy": 9})
    dataset = Dataset(load_dataset(toy_data), class_table)
    model_directory = train_toy_generator(FakeJobContext(tmp_path, data=dataset))
    assert GeneratorCard.read(model_directory).classes == ["ship", "buoy"]
    box = {"cx": 30, "cy": 30, "w": 20, "h": 10, "label": "buoy"}
    spec = GenerationSpec(model="toy", boxes=[box], width=64, height=64, steps=1, guidance=1)
    output = run_generation(spec, FakeJobContext(tmp_path, toy=model_directory))
    assert output.dataset.class_table == class_table


def test_label_in_another_letter_case_takes_the_index_of_its_class():
    card = GeneratorCard.read(SHIPS_DIRECTORY).model_copy(update={"classes": ["ship", "buoy"]})
    assert card.get_class_table({"Ship"}).names == ("Ship", "buoy")
    assert card.get_class_table({"Ship", "ship"}).names == ("ship", "buoy")
