"""The commands, each run as a subprocess."""

import json
import signal
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import psutil
import pytest

from sarsynth.core.data.loader import load_dataset
from tests.support.factories import decode_png, zip_directory
from tests.support.generation_requests import SMALL_REQUEST
from tests.support.servers import SARSYNTH, build_environment, run_process, wait_until
from tests.support.tiny_sd import create_tiny_pipeline


@pytest.fixture
def run_command(tmp_path):
    def run_and_check(*arguments, expect_success=True, **settings):
        env = build_environment(tmp_path / "home", **settings)
        command = [*SARSYNTH, *map(str, arguments)]
        process = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
        assert (process.returncode == 0) == expect_success and "Traceback" not in process.stderr, (
            process.stderr
        )
        return process.stdout if expect_success else process.stderr

    return run_and_check


def test_generate_and_filter_run_on_embedded_service(run_command, tmp_path, toy_model):
    run_command("models", "import", toy_model, "--name", "toy")
    (tmp_path / "request.json").write_text(json.dumps(SMALL_REQUEST | {"count": 4}), "utf-16")
    run_command("generate", "request.json", "--out", "generated")
    assert [len(sample.boxes) for sample in load_dataset(tmp_path / "generated")] == [1] * 4
    sheet = decode_png((tmp_path / "generated/contact_sheet.png").read_bytes()).astype(int)
    assert (sheet[..., 1] - sheet[..., 0] > 60).sum() > 4 * 60
    assert "kept 3 of 4" in run_command("filter", "generated", "--out", "kept")
    assert len(load_dataset(tmp_path / "kept")) == 3
    assert run_command("jobs").count("succeeded") == 2
    assert "not an empty directory" in run_command(
        "generate", "request.json", "--out", "generated", expect_success=False
    )


def test_augment_and_evaluate_run_on_embedded_service(run_command, tmp_path, ships, toy_model):
    run_command("models", "import", toy_model, "--name", "toy")
    options = [
        "--model",
        "toy",
        "--ratio",
        "0.1",
        "--steps",
        "clarity,hsgagm",
        "--clarity-drop",
        "0.3",
    ]
    assert "kept 4 synthetic slices" in run_command(
        "augment", ships, "--out", "augmented", *options
    )
    augmented = load_dataset(tmp_path / "augmented")
    assert [len(augmented.select_split(name)) for name in ("train", "val", "test")] == [44, 8, 8]
    assert json.loads((tmp_path / "augmented/report.json").read_text())["generated"] == 10
    assert len(list((tmp_path / "augmented").glob("contact_sheet*.png"))) == 2

    options = ["--steps", "3", "--seeds", "2", "--controls", "flip", "--no-quality"]
    stdout = run_command("evaluate", "augmented", "--out", "report", *options)
    assert "synthetic: no measurable gain" in stdout
    arms = json.loads((tmp_path / "report/report.json").read_text())["arms"]
    assert [(arm["name"], arm["added"]) for arm in arms] == [
        ("real", 0),
        ("synthetic", 4),
        ("flip", 4),
    ]
    assert "<h1>" in (tmp_path / "report/report.html").read_text()


def test_commands_use_service_at_sarsynth_url(run_command, tmp_path, service, toy_data):
    url = str(service.base_url)
    run_command("convert", toy_data, "--out", "out", "--format", "dota", url=url)
    for before, after in zip(load_dataset(toy_data), load_dataset(tmp_path / "out"), strict=True):
        np.testing.assert_allclose(after.boxes[0].corners, before.boxes[0].corners, atol=0.01)
    (tmp_path / "request.json").write_text(json.dumps(SMALL_REQUEST | {"prompt": "[bold]"}))
    stderr = run_command("generate", "request.json", "--out", "x", url=url, expect_success=False)
    assert "prompt: the model was not trained on '[bold]'" in stderr
    assert "interactive" in run_command("workers", url=url)
    assert not (tmp_path / "home").exists()


def test_split_and_predict_accept_dataset_names(
    run_command, tmp_path, service, ships, ship_detector
):
    url = str(service.base_url)
    service.upload(zip_directory(ships), name="fleet")
    service.upload(zip_directory(ship_detector), "/v1/models", name="fleet-detector")
    stdout = run_command("split", "fleet", "--out", "split", "--val-share", "0.25", url=url)
    assert stdout.endswith("named fleet-split\n")
    assert len(load_dataset(tmp_path / "split").select_split("val")) == 14
    run_command("datasets", "rename", "fleet-split", "my fleet", url=url)
    options = ["--detector", "fleet-detector", "--format", "yolo", "--out", "predicted"]
    stdout = run_command("predict", "my fleet", *options, url=url)
    box_count = sum(len(sample.boxes) for sample in load_dataset(tmp_path / "predicted"))
    assert box_count > 0 and stdout.startswith(f"{box_count} boxes on 56 images")
    newest_job = run_command("jobs", url=url).splitlines()[1]
    assert "fleet-detector" in newest_job and "my fleet-predicted" in newest_job


@pytest.mark.slow
def test_repeated_train_command_resumes_after_sigint(run_command, tmp_path, toy_data):
    arguments = ["train", "generator", str(toy_data), "--name", "m", "--minutes", "2"]
    arguments += ["--scene-steps", "1", "--box-steps", "70", "--batch-size", "1"]
    env = build_environment(tmp_path / "home", checkpoint_seconds=0.2)
    with run_process([*SARSYNTH, *arguments], env=env) as process:
        wait_until(lambda: list(tmp_path.glob("home/jobs/*/checkpoint-*")))
        workers = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) != 0
    assert workers and not any(worker.is_running() for worker in workers)
    assert "after 71 steps" in run_command(*arguments)
    assert run_command("jobs", "list").count("training") == 1


@pytest.mark.slow
def test_train_accepts_local_sd_checkpoint_directory(run_command, tmp_path, toy_data):
    create_tiny_pipeline().save_pretrained(tmp_path / "tiny")
    options = ["--base", "sd", "--checkpoint", "tiny", "--minutes", "0.02"]
    run_command("train", "generator", toy_data, "--name", "m", *options)
    run_command("models", "export", "m", "--out", "exported")
    assert (tmp_path / "exported/controlnet/config.json").exists()


def test_serve_rejects_non_loopback_host_without_key(run_command):
    assert "loopback" in run_command("serve", "--host", "0.0.0.0", expect_success=False)


@pytest.mark.parametrize(
    ("module", "slow_imports"),
    [("cli.main", ["torch", "fastapi", "sqlalchemy"]), ("api.app", ["torch"])],
)
def test_startup_defers_slow_imports(module, slow_imports):
    code = f"import sys, sarsynth.{module}; print(*sys.modules)"
    assert not set(slow_imports) & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )


def test_version_flag_prints_package_version(run_command):
    assert run_command("--version") == f"sarsynth {version('sarsynth')}\n"
