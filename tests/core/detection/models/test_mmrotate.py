"""Tests of custom mmrotate configs. `make test-slow` installs mmrotate and runs them."""

import subprocess

import numpy as np
import pytest
import torch

from sarsynth.core.data.archive import extract_zip, write_zip
from sarsynth.core.data.formats import WRITERS
from sarsynth.core.data.loader import load_dataset
from tests.support.contexts import load_toy_detector
from tests.support.servers import SARSYNTH, build_environment

pytestmark = pytest.mark.slow

CONFIG_TEMPLATE = """
_base_ = "mmrotate::rotated_faster_rcnn/rotated-faster-rcnn-le90_r50_fpn_1x_dota.py"
model = dict(
    backbone=dict(depth=18, init_cfg=None, frozen_stages=-1, norm_eval=False),
    neck=dict(in_channels=[64, 128, 256, 512]),
    roi_head=dict(bbox_head=dict(num_classes=1)),
    train_cfg=dict(rcnn=dict(sampler=dict(num=64))),
)
_base_.train_dataloader.dataset.pipeline[3].scale = (192, 192)
_base_.test_dataloader.dataset.pipeline[1].scale = (192, 192)
train_dataloader = dict(
    num_workers=0,
    persistent_workers=False,
    dataset=dict(
        data_root={data_root!r},
        ann_file="train/labelTxt/",
        data_prefix=dict(img_path="train/images/"),
        metainfo=dict(classes=("ship",)),
    ),
)
train_cfg = dict(max_epochs=1)
val_cfg = val_dataloader = val_evaluator = None
"""


def test_dota_export_trains_in_mmrotate_and_checkpoint_scores_slices(tmp_path, small_ship_dataset):
    from mmengine import Config
    from mmengine.runner import Runner

    dataset = load_dataset(small_ship_dataset)
    write_zip(WRITERS["dota"](dataset), tmp_path / "export.zip")
    extract_zip(tmp_path / "export.zip", tmp_path / "export")
    config_path = tmp_path / "custom.py"
    config_path.write_text(CONFIG_TEMPLATE.format(data_root=str(tmp_path / "export")))
    config = Config.fromfile(config_path)
    config.work_dir = str(tmp_path / "work")
    runner = Runner.from_cfg(config)
    runner.train()

    mmrotate_dataset = runner.train_dataloader.dataset
    records = [mmrotate_dataset.get_data_info(index) for index in range(len(mmrotate_dataset))]
    instances_by_name = {record["img_id"]: record["instances"] for record in records}
    for sample in dataset.select_training():
        (instance,) = instances_by_name[sample.name]
        assert instance["bbox"] == np.ravel(sample.outlines).tolist()

    def run_cli(command, *paths):
        arguments = [*SARSYNTH, *command.split(), *map(str, paths)]
        subprocess.run(
            arguments, env=build_environment(tmp_path / "home"), cwd=tmp_path, check=True
        )

    run_cli("detectors register custom --config custom.py --checkpoint work/epoch_1.pth")
    run_cli("train detector --name imported --detector custom --steps 0", small_ship_dataset)
    run_cli("models export imported --out imported")
    detector = load_toy_detector(tmp_path / "imported", tmp_path / "home")
    assert detector.get_scale_factor(128, 96) == 1.5
    torch.testing.assert_close(
        detector.model.state_dict(), runner.model.state_dict(), check_device=False
    )

    run_cli("score --steps influence --detector custom --out scored", small_ship_dataset)
    scores = {sample.scores["influence"] for sample in load_dataset(tmp_path / "scored")}
    assert len(scores) == 10
