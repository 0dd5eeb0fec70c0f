"""The metadata files of an export."""

from dataclasses import replace

import numpy as np

from sarsynth.core.data.dataset import Dataset, Provenance, Window
from sarsynth.core.data.loader import load_dataset
from tests.core.data.dataset_files import DOTA_LINE, export_dataset, write_files


def test_manifest_round_trip_preserves_metadata(tmp_path):
    files = {"train/a.jpg": None, "train/a.txt": DOTA_LINE.replace(" 0\n", " 1\n")}
    files |= {"val/a.png": None, "val/a.txt": "", "test/c.png": None}
    c, a, b = load_dataset(write_files(tmp_path / "in", files))
    a = replace(
        a, tags=("=road",), origin=Provenance("m", ("=road",), 7, 12, 1.5), scores={"x": 2.0}
    )
    b = replace(b, tags=("t",), windows=(Window(1, 2, 30, 40, ("t",)),))
    b = replace(b, unresolved=(((0.0, 0.0), (9.0, 0.0), (0.0, 9.0)),))
    out = export_dataset(
        Dataset([a, b, c, replace(a, name="bad", dropped="clarity")]), "dota", tmp_path / "out"
    )
    for before, after in zip((c, a, b), load_dataset(out), strict=True):
        np.testing.assert_array_equal(before.read_pixels(), after.read_pixels())
        assert replace(after, image=before.image, boxes=before.boxes) == before
        assert (after.boxes is None) == (before.boxes is None)
        for old, new in zip(before.boxes or (), after.boxes or (), strict=True):
            np.testing.assert_allclose(new.corners, old.corners, atol=0.01)
            assert (new.label, new.difficult) == (old.label, old.difficult)
    assert '"dropped": "clarity"' in (out / "manifest.json").read_text()
    assert '",=road"' in (out / "tags.csv").read_text()


def test_export_loads_after_a_sample_is_deleted(tmp_path, toy_data):
    out = export_dataset(load_dataset(toy_data), "dota", tmp_path)
    (out / "images/0.png").unlink()
    (out / "labelTxt/0.txt").unlink()
    assert [sample.name for sample in load_dataset(out)] == ["1", "2", "3", "4", "5"]
