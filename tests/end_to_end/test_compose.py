"""Runs the commands and the environment of docker-compose.yml as plain processes."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from tests.support import servers
from tests.support.servers import Server, Service, build_environment, find_free_port

COMPOSE_TEXT = (Path(__file__).parents[2] / "docker-compose.yml").read_text()


def test_compose_publishes_only_loopback_and_has_no_default_password():
    services = yaml.safe_load(COMPOSE_TEXT)["services"]
    assert [port for s in services.values() for port in s.get("ports", ())] == [
        "127.0.0.1:8000:8000"
    ]
    assert set(re.findall(r"\$\{\w+(..)", COMPOSE_TEXT)) == {":?"}
    assert all("healthcheck" in s for name, s in services.items() if name != "migrate")


def test_compose_services_start_in_order_and_generate_slice(tmp_path, postgres):
    port, redis_port = find_free_port(), find_free_port()
    postgres.execute("CREATE USER sarsynth")
    postgres.execute("CREATE DATABASE sarsynth OWNER sarsynth")
    text = re.sub(r"\$\{SARSYNTH_PASSWORD[^}]*\}", "0123abcd", COMPOSE_TEXT)
    for compose_value, local_value in {
        "@postgres:5432": f"@127.0.0.1:{postgres.port}",
        "@redis:6379": f"@127.0.0.1:{redis_port}",
        "8000": str(port),
        "HOME: /data": f"HOME: {json.dumps(str(tmp_path / 'data'))}",
    }.items():
        text = text.replace(compose_value, local_value)
    services = yaml.safe_load(text)["services"]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def get_process_options(name):
        env = build_environment(tmp_path) | {"PATH": path} | services[name]["environment"]
        return {"env": env, "cwd": tmp_path}

    def run_command(name, *command):
        return subprocess.run(command, capture_output=True, text=True, **get_process_options(name))

    def create_server(name, *command, probe=None):
        check = probe or services[name]["healthcheck"]["test"][1:]
        return Server(
            command, lambda: run_command(name, *check).returncode == 0, **get_process_options(name)
        )

    redis = [servers.find_executable("redis-server"), *services["redis"]["command"][1:]]
    ping_command = [
        "redis-cli",
        "-p",
        str(redis_port),
        *services["redis"]["healthcheck"]["test"][2:],
    ]
    api, worker = (["sarsynth", *services[name]["command"]] for name in ("api", "worker"))
    with ExitStack() as stack:
        bind_flags = ["--port", str(redis_port), "--bind", "127.0.0.1"]
        stack.enter_context(create_server("redis", *redis, *bind_flags, probe=ping_command))
        assert run_command("migrate", "sarsynth", *services["migrate"]["command"]).returncode == 0
        assert "keys create" in run_command("api", *api).stderr
        key = run_command("api", "sarsynth", "keys", "create", "lab").stdout.strip()
        stack.enter_context(create_server("worker", *worker))
        stack.enter_context(create_server("api", *api))
        client = stack.enter_context(Service(port, key))
        assert client.run_job("/v1/generations", boxes=[], width=64, height=64)["count"] == 1
    with pytest.raises(subprocess.CalledProcessError):
        run_command("worker", *services["worker"]["healthcheck"]["test"][1:]).check_returncode()
