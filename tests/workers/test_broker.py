"""Connection handling of the SQLite broker, and certificate checks of the Redis broker."""

import gc

import pytest
from kombu.exceptions import OperationalError

from sarsynth.core.settings import Settings
from sarsynth.workers.broker import Broker
from tests.support.servers import create_tls_redis_server


def test_get_queue_length_releases_its_connection_without_garbage_collection(tmp_path):
    broker = Broker(Settings(home=tmp_path, broker_url=None))
    broker.send("job", "long")
    gc.disable()
    try:
        assert [broker.get_queue_length("long") for _ in range(40)] == [1] * 40
    finally:
        gc.enable()


@pytest.mark.parametrize("query", ["", "?ssl_check_hostname=true"])
def test_rediss_refuses_an_untrusted_certificate(tmp_path, query):
    with create_tls_redis_server(tmp_path) as server:
        broker = Broker(Settings(home=tmp_path, broker_url=server.url + query))
        with pytest.raises(OperationalError, match="certificate verify failed"):
            broker.get_queue_length("long")


def test_rediss_refuses_a_trusted_certificate_for_another_host(tmp_path, monkeypatch):
    with create_tls_redis_server(tmp_path, subject_name="DNS:other.invalid") as server:
        monkeypatch.setenv("SSL_CERT_FILE", str(server.certificate_path))
        with pytest.raises(OperationalError, match="mismatch"):
            Broker(Settings(home=tmp_path, broker_url=server.url)).get_queue_length("long")


@pytest.mark.parametrize("trust_source", ["SSL_CERT_FILE", "ssl_ca_certs"])
def test_rediss_accepts_a_trusted_certificate(tmp_path, monkeypatch, trust_source):
    with create_tls_redis_server(tmp_path) as server:
        url = server.url
        if trust_source == "SSL_CERT_FILE":
            monkeypatch.setenv("SSL_CERT_FILE", str(server.certificate_path))
        else:
            url += f"?ssl_ca_certs={server.certificate_path}"
        broker = Broker(Settings(home=tmp_path, broker_url=url))
        broker.send("job", "long")
        assert broker.get_queue_length("long") == 1
