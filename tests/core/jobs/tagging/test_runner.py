"""Tests of the tagging job."""

import cv2

from sarsynth.core.data.class_table import ClassTable
from sarsynth.core.data.dataset import Dataset
from sarsynth.core.jobs.tagging.runner import run_tagging
from sarsynth.core.jobs.tagging.spec import TaggingSpec
from tests.support.contexts import FakeJobContext
from tests.support.factories import create_speckle_image
from tests.support.samples import write_sample


def tag_dataset(directory, dataset):
    return run_tagging(TaggingSpec(dataset_id="data"), FakeJobContext(directory, data=dataset))


def test_untagged_slices_get_the_tags_of_similar_slices(tmp_path):
    samples = []
    for index in range(9):
        speckle = create_speckle_image(level=30 + index, seed=index)
        for tag, pixels in (("calm", cv2.blur(speckle, (5, 5))), ("rough", speckle)):
            tags = (tag,) if index % 3 == 0 else ()
            samples.append(write_sample(tmp_path, f"{tag}{index}", pixels, tags=tags))
    output = tag_dataset(tmp_path, Dataset(samples))
    assert output.serialize_summary() == {"examples": 6, "suggested": 12}
    assert all(sample.tags == (sample.name[:-1],) for sample in output.dataset)


def test_tagging_keeps_the_class_table(tmp_path):
    class_table = ClassTable(("ship", "bridge"), {"ship": 7, "bridge": 3})
    sample = write_sample(tmp_path, "a", create_speckle_image(), tags=("sea",), split="train")
    assert tag_dataset(tmp_path, Dataset([sample], class_table)).dataset.class_table == class_table
