"""Tags and windows from CSV tables and captions."""

import json

import numpy as np
import pytest

from sarsynth.core.data.loader import load_dataset
from sarsynth.core.data.slices import iter_slices
from tests.core.data.dataset_files import DOTA_LINE, write_files
from tests.support.factories import create_speckle_image


@pytest.mark.parametrize(
    "table",
    [
        "file,tags\na.png,road tree\n",
        '\ufeffFile,Tags\r\nimages\\a.png,"Road, Tree"\r\n,\r\n',
        "sep=;\nfile;tags\na.png;road tree\n",
        "tags;file\nroad,tree;a\n",
        "file,tags\na.png,road,tree\n",
    ],
)
def test_tag_table_reader_accepts_csv_variants(tmp_path, table):
    (sample,) = load_dataset(write_files(tmp_path, {"images/a.png": None, "tags.csv": table}))
    assert sample.tags == ("road", "tree")


def test_tag_table_windows_become_slices(tmp_path):
    table = "file,x,y,width,height,tags\na.png,10,5,60,50,road\na.png,70,0,26,80,\n"
    files = {"a.png": None, "a.txt": DOTA_LINE, "tags.csv": table}
    first, second = iter_slices(load_dataset(write_files(tmp_path, files)))
    np.testing.assert_array_equal(first.pixels, create_speckle_image()[5:55, 10:70])
    assert (first.boxes[0].cx, first.boxes[0].cy) == pytest.approx((30, 25), abs=0.01)
    assert (first.tags, second.tags, second.boxes) == (("road",), (), ())


def test_caption_words_become_tags(tmp_path):
    caption = json.dumps({"file_name": "a.png", "text": "A SAR image of a road, and trees."})
    (sample,) = load_dataset(
        write_files(tmp_path, {"train/a.png": None, "train/metadata.jsonl": caption})
    )
    assert sample.tags == ("road", "trees")
