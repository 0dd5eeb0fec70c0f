"""Upload a zipped dataset with httpx, add synthetic slices to it, and download the result.

Usage: python examples/augment.py DATASET.zip OUT.zip ['{"minutes": 20}']
"""

import json
import os
import sys
from pathlib import Path

import httpx


def exit_on_error(response: httpx.Response) -> None:
    """Exit with the `detail` of an error response."""
    if response.is_error:
        sys.exit(json.loads(response.read())["detail"])


def main(input_path: str, output_path: str, options_json: str = "{}") -> None:
    """Run one augmentation. `options_json` has further fields for POST /v1/augmentations."""
    with httpx.Client(
        base_url=os.environ.get("SARSYNTH_URL", "http://127.0.0.1:8000"),
        headers={"Authorization": f"Bearer {os.environ.get('SARSYNTH_API_KEY', 'none')}"},
        timeout=None,
        event_hooks={"response": [exit_on_error]},
    ) as client:
        with Path(input_path).open("rb") as file:
            dataset = client.post("/v1/datasets", files={"file": file}).json()
        request = {"dataset_id": dataset["id"]} | json.loads(options_json)
        job = client.post("/v1/augmentations", json=request).json()
        while job["status"] in ("queued", "running"):
            print(f"{job['progress']['done']:.0%} {job['progress']['stage'] or job['status']}")
            job = client.get(f"/v1/jobs/{job['id']}", headers={"Prefer": "wait=30"}).json()
        if job["status"] != "succeeded":
            sys.exit(f"{job['status']}: {job['error']}")
        export_url = f"/v1/datasets/{job['result']['dataset_id']}/export?format=dota"
        with client.stream("GET", export_url) as response, Path(output_path).open("wb") as file:
            file.writelines(response.iter_bytes())
    print(f"kept {job['result']['kept']} synthetic slices")


if __name__ == "__main__":
    main(*sys.argv[1:])
