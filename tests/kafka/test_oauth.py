"""OAUTHBEARER, with signed tokens that the real broker checks."""

import logging
import select
import socket
import threading
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

import pytest

from ketflow.errors import InputError
from ketflow_services.kafka.clients.connection import connect
from ketflow_services.kafka.consuming import read_until
from ketflow_services.kafka.oauth import token_source
from ketflow_services.kafka.port import FatalError, Partition, RetriableError
from ketflow_services.kafka.topics import ensure_topic
from ketflow_services.kafka.transaction import commit
from ketflow_services.settings import Settings
from tests.support.service import logged
from tools.kafka.broker import HOST, USERNAME, free_port
from tools.kafka.harness import wait_until
from tools.kafka.oauth import SECRET, TokenEndpoint


@pytest.fixture
def endpoint(broker):
    with TokenEndpoint(broker) as running:
        yield running


@pytest.fixture
def login(broker, endpoint, application_id):
    return {
        "bootstrap_servers": broker.address("SASL_PLAINTEXT"),
        "security_protocol": "SASL_PLAINTEXT",
        "sasl_mechanism": "OAUTHBEARER",
        # A port may come again, and tokens are shared by address.
        "oauth_token_url": f"{endpoint.url}?test={application_id}",
        "oauth_client_id": USERNAME,
        "oauth_client_secret": SECRET,
    }


def assert_no_secret_in(text, endpoint):
    assert not any(each in text for each in (SECRET, *endpoint.issued))


@contextmanager
def recording_relay(address):
    """Passes connections on to the broker, and keeps what the clients send."""
    sent, (host, port) = bytearray(), address.split(":")

    def relay(client):
        with client, socket.create_connection((host, port)) as broker, suppress(OSError):
            while data := (source := select.select([client, broker], [], [])[0][0]).recv(65536):
                sent.extend(data if source is client else b"")
                (broker if source is client else client).sendall(data)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=relay, args=[server.accept()[0]], daemon=True).start()

    with socket.create_server((HOST, 0)) as server:
        threading.Thread(target=accept, daemon=True).start()
        yield f"{HOST}:{server.getsockname()[1]}", sent
        server.shutdown(socket.SHUT_RDWR)


def test_idle_clients_of_every_kind_outlive_their_tokens(broker, login, client, application_id):
    with TokenEndpoint(broker, tls=True) as endpoint:
        endpoint.lifetime, topic = 8, application_id
        login |= {"oauth_token_url": endpoint.url, "oauth_ca_file": broker.certificate}
        login |= {"bootstrap_servers": broker.address("SASL_SSL"), "security_protocol": "SASL_SSL"}
        settings = Settings(**login, client=client, ssl_ca_file=broker.certificate)
        with (
            closing(connect(settings)) as cluster,
            closing(cluster.producer(topic)) as producer,
            closing(cluster.consumer()) as consumer,
        ):
            ensure_topic(cluster, topic)
            consumer.assign({(partition := Partition(topic, 0)): 0})

            def round_trip(value):
                commit(producer, {topic: [(None, value, ())]})
                found = read_until(cluster, consumer, cluster.end_offsets([partition]))
                assert [each.value for each in found] == [value]

            round_trip(b"before")
            n_issued = len(endpoint.issued)
            wait_until(lambda: len(endpoint.issued) > n_issued + 2)  # with no call to any client
            round_trip(b"after")


def test_scope_and_extensions_are_sent(login, endpoint, client):
    extensions = {"logicalCluster": "lkc-1", "identityPoolId": "pool-2"}
    with recording_relay(login.pop("bootstrap_servers")) as (address, sent):
        chosen = {"oauth_scope": "read write", "oauth_extension": extensions, "client": client}
        connect(Settings(**login, **chosen, bootstrap_servers=address)).close()
    assert endpoint.forms == [{"grant_type": ["client_credentials"], "scope": ["read write"]}]
    assert b"\x01logicalCluster=lkc-1\x01identityPoolId=pool-2\x01\x01" in sent


def test_a_token_that_the_broker_refuses_is_fatal(login, endpoint, client, caplog):
    endpoint.audience = "another service"
    with pytest.raises(FatalError, match="Kafka refused the token of 'ketflow'") as refusal:
        connect(Settings(**login, client=client, request_timeout=6))
    assert_no_secret_in(f"{refusal.value} {caplog.text}", endpoint)


def test_a_kept_token_that_the_broker_refuses_is_replaced(login, endpoint):
    settings, audience = Settings(**login, request_timeout=6), endpoint.audience
    endpoint.audience = "another service"
    token_source(settings).token()
    endpoint.audience = audience
    connect(settings).close()
    assert len(endpoint.issued) == 2


def test_the_service_waits_for_an_endpoint_that_is_down(app, login, endpoint, caplog):
    caplog.set_level(logging.DEBUG, "ketflow_services")
    endpoint.lifetime = 8
    app.send([{"id": 0, "x": 1}])
    service = app.serve(**login, request_timeout=3)
    app.predictions(1)
    endpoint.answer = 503, SECRET.encode()
    wait_until(lambda: service.state and "HTTP 503" in str(logged(caplog, "interrupted")))
    app.send([{"id": 1, "x": 1}])
    endpoint.lifetime, endpoint.answer = 3600, None
    assert [each["id"] for each in app.predictions(2)] == [0, 1]
    service.stop()
    assert_no_secret_in(str([vars(each) for each in caplog.records]), endpoint)


def test_a_valid_token_serves_while_its_renewal_fails(login, endpoint, caplog):
    endpoint.lifetime = 8
    first = (source := token_source(Settings(**login))).token()
    assert source.token() == first and len(endpoint.forms) == 1
    endpoint.answer = 503, b""
    time.sleep(max(0, first.renew_at - time.time()))
    assert source.token() == first
    assert "HTTP 503" in logged(caplog, "could not renew")[0]["cause"]
    endpoint.answer = None
    assert source.token() != first


@pytest.mark.parametrize(
    ("answer", "kind", "message"),
    [
        (None, FatalError, r"refused the client 'ketflow' \(HTTP 401, invalid_client\)"),
        ((302, b""), FatalError, "HTTP 302"),
        ((429, b""), RetriableError, "not available: HTTP 429"),
        ((200, b"<html>mistyped"), RetriableError, "did not answer with an access token"),
        ((200, b'{"access_token": "mistyped\\u0001"}'), RetriableError, "did not answer with"),
        ((200, b'{"access_token": "a", "expires_in": -1}'), RetriableError, "did not answer with"),
    ],
)
def test_the_endpoints_refusals(login, endpoint, client, answer, kind, message):
    endpoint.answer = answer
    with pytest.raises(kind, match=message) as refusal:
        connect(Settings(**login | {"oauth_client_secret": "mistyped"}, client=client))
    assert "mistyped" not in str(refusal.value) and len(endpoint.forms) == 1


def test_an_endpoint_that_is_closed_silent_or_untrusted(broker, login):
    settings = Settings(**login, request_timeout=0.5)
    with socket.create_server((HOST, 0)) as silent:
        for port in (free_port(), silent.getsockname()[1]):
            with pytest.raises(RetriableError, match=f"cannot reach the token endpoint .*{port}/:"):
                connect(replace(settings, oauth_token_url=f"http://{HOST}:{port}/?key=1"))
    with TokenEndpoint(broker, tls=True) as endpoint, pytest.raises(FatalError, match="-ca-file"):
        connect(replace(settings, oauth_token_url=endpoint.url, request_timeout=15))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"oauth_client_secret": None}, "KETFLOW_OAUTH_CLIENT_SECRET"),
        ({"security_protocol": "PLAINTEXT"}, "needs --security-protocol"),
        ({"sasl_mechanism": "PLAIN"}, "or --sasl-mechanism OAUTHBEARER"),
        ({"oauth_token_url": f"http://me:hidden@{HOST}:1/"}, "with no login in it$"),
        ({"oauth_token_url": "token.txt"}, "must be an https://"),
        ({"oauth_extension": {"a": "b\x01auth=x"}}, "--oauth-extension 'a'"),
        ({"oauth_ca_file": __file__}, "must be a PEM file"),
    ],
)
def test_bad_settings_are_refused(login, changes, message):
    with pytest.raises(InputError, match=message):
        connect(Settings(**login | changes))
