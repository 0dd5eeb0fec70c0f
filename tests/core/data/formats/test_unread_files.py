"""Files that no reader understands: they fail the import only if they look like labels."""

import pytest

from sarsynth.core.errors import InputError
from tests.core.data.dataset_files import DOTA_LINE, get_ignored_files, load_files

FILES = {"images/a.png": 1, "images/b.png": 2, "labelTxt/a.txt": DOTA_LINE}
CSV_HEADER = "filename,xmin,ymin,xmax,ymax\n"


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("b.geojson", "{}"),
        ("ships.shp", "x"),
        ("ships.json", '{"type": "FeatureCollection"}'),
        ("via.json", '{"b.png": {"regions": []}}'),
        ("metadata.jsonl", '{"file_name": "b.png", "objects": {"bbox": [[1, 2, 3, 4]]}}'),
        ("b.json", '[{"class": "ship", "points": [[1, 2], [3, 4]]}]'),
        ("b.csv", "class,px,py,length,beam\nship,1,2,3,4"),
        ("boxes.csv", CSV_HEADER + "b.png,1,2,30,40"),
        ("more.csv", CSV_HEADER + "a.png,1,2,30,40\na.png,5,6,30,40"),
        ("headerless.csv", "b.png;1;2;30;40;ship"),
        ("utf16_labels.csv", CSV_HEADER.encode("utf-16")),
        ("annotations.xlsx", "x"),
        ("b.xml", "<doc><outputs><object/></outputs></doc>"),
        ("labelTxt/b.dat", "x"),
    ],
)
def test_unread_labels_fail_the_import_unless_a_format_is_chosen(tmp_path, file, text):
    with pytest.raises(InputError, match=f"^{file}: looks like labels.*--labels"):
        load_files(tmp_path, FILES | {file: text})
    assert get_ignored_files(load_files(tmp_path, {}, labels="dota")).keys() == {file}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"gt_b.txt": DOTA_LINE}, "gt_b.txt: has no image of the same name"),
        ({"_annotations.txt": "b.png 1,2,30,40,0"}, "_annotations.txt: has no image"),
        ({"c.jp2": "x", "c.txt": DOTA_LINE}, "c.txt: labels c.jp2"),
        ({"images/c.webp": "x", "labelTxt/c.txt": DOTA_LINE}, "labels images/c.webp"),
    ],
)
def test_labels_without_an_image_fail_the_import(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        load_files(tmp_path, FILES | files, labels="dota")


def test_masks_as_the_only_labels_fail_the_import(tmp_path):
    with pytest.raises(InputError, match=r"masks/a\.png: looks like labels"):
        load_files(tmp_path, {"images/a.png": 1, "masks/a.png": 2})


@pytest.mark.parametrize("has_labels", [True, False])
@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("images/b.xml", "<product><mode>spot</mode></product>"),
        ("images/b.png.aux.xml", "<PAMDataset/>"),
        ("images/b.json", '{"stac_version": "1.0", "bbox": [1, 2, 3, 4]}'),
        ("images/b.json", '{"footprint": {"coordinates": [[1, 2], [3, 4]]}}'),
        ("images/b.tfw", "1\n0\n0\n-1\n5\n5"),
        ("images/c.jp2", "x"),
        ("scenes.csv", "file,lat,lon,incidence\nb.png,1.5,2.5,30"),
        ("labelTxt/README.txt", "Drawn in 2024"),
        ("notes.txt", "说明".encode("gbk")),
        ("groups.txt", "000001 000002 000003 000004"),
        ("labels.cache", "x"),
        ("images/tags.csv", "file,x,y,width,height,tags"),
        (".DS_Store", "x"),
    ],
)
def test_other_files_are_ignored_with_a_reason(tmp_path, file, text, has_labels):
    files = FILES if has_labels else {"images/a.png": 1, "images/b.png": 2}
    dataset = load_files(tmp_path, files | {file: text})
    assert [sample.boxes is not None for sample in dataset] == [has_labels, False]
    assert get_ignored_files(dataset).keys() == {file}
    assert dataset.import_log.used_file_count == len(files)


@pytest.mark.parametrize(
    ("file", "text"),
    [("meta/b.txt", "imagesource:GF3\ngsd:1"), ("images/b.txt", "mode: spot")],
)
def test_text_metadata_of_a_scene_is_not_a_label_file(tmp_path, file, text):
    dataset = load_files(tmp_path, FILES | {file: text})
    assert dataset.samples[1].boxes is None
    assert get_ignored_files(dataset).keys() == {file}
