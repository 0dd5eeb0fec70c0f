"""POST /v1/evaluations, against a service with workers."""

from tests.support.factories import zip_directory
from tests.support.servers import wait_until


def test_canceled_evaluation_keeps_finished_runs(service, ships):
    dataset_id = service.upload(zip_directory(ships))
    request = {"dataset_id": dataset_id, "controls": ["copy_paste"], "steps": 40, "seeds": 2}
    job = service.submit_job("/v1/evaluations", **request)
    progress = wait_until(lambda: service.get(job).json()["progress"]["done"])
    assert service.post(f"{job}/cancel").json()["progress"]["stage"] == "training detectors"
    assert service.get(f"{job}/report").status_code == 404
    assert service.submit_job("/v1/evaluations", **request) == job
    assert wait_until(lambda: service.get(job).json()["progress"]["done"]) >= progress
    result = service.wait_for_job(job)["result"]
    assert [len(arm["figures"]["ap50"]["runs"]) for arm in result["arms"]] == [2, 2]
    assert result["verdict"] in service.get(result["report_url"]).text
