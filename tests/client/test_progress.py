"""The display of progress without a terminal."""

from sarsynth.api.schemas import JobState, Progress
from sarsynth.client.progress import ProgressLog, display_progress


def test_lines_are_periodic_and_earlier_for_a_new_stage(capsys):
    clock = [0]
    log = ProgressLog(lambda: clock[0])
    for clock[0] in range(50):
        stage = "training" if clock[0] < 37 else "storing"
        progress = Progress(done=clock[0] / 100, stage=stage, seconds_left=100 - clock[0])
        log.update(
            JobState.model_construct(id="1", kind="training", status="running", progress=progress)
        )
    assert capsys.readouterr().err.splitlines() == [
        "training 1: 5%, training, 1:35 left",
        "training 1: 35%, training, 1:05 left",
        "training 1: 40%, storing, 1:00 left",
    ]


def test_notebook_redraws_one_line(capsys, monkeypatch):
    class ZMQInteractiveShell:
        """Rich detects Jupyter by the name of the shell's class."""

    monkeypatch.setattr("builtins.get_ipython", ZMQInteractiveShell, raising=False)
    with display_progress() as update_display:
        for done in (0.25, 0.5):
            progress = Progress(done=done, stage="training", seconds_left=90, is_time_limited=True)
            update_display(
                JobState.model_construct(kind="training", status="running", progress=progress)
            )
    stderr = capsys.readouterr().err
    assert (stderr.count("\r"), stderr.count("\n")) == (2, 1)
    assert stderr.rstrip().endswith("50% training, up to 1:30 left")
