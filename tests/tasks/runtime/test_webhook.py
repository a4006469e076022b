"""Calling the webhook, whose URL is a secret."""

from base64 import b64encode
from datetime import UTC, datetime

import pytest

from recmill.tasks.runtime.config import Config
from recmill.tasks.runtime.webhook import call_webhook
from tests.support.project import SHOP, Project
from tests.support.web import web_server


def call(folder, url):
    config = Config.load(Project(folder).configure(f'{SHOP}[gate]\nwebhook = "{url}"').config)
    return call_webhook(config, 1, "run", datetime.now(UTC), "failed", "It broke.")


@pytest.mark.parametrize(
    "url",
    [
        "{address}/hook?token=S3CR3T&channel=recs alerts",
        "{address}/S3CR3T/café",
        "{address}S3CR3T/hook",
        "http://[S3CR3T/hook",
        "S3CR3T",
        "data:,S3CR3T",
    ],
)
def test_an_odd_url_is_a_warning_without_the_secret(tmp_path, url):
    with web_server() as server:
        warning = call(tmp_path, url.format(address=server.address))
    assert "could not be called" in warning
    assert "S3CR3T" not in warning


@pytest.mark.parametrize("status", [302, 307, 404, 500, 1000])
@pytest.mark.parametrize("location", ["/moved?token=S3CR3T", "http://[S3CR3T"])
def test_an_odd_answer_is_a_warning_without_the_secret_and_is_not_followed(tmp_path, status, location):
    with web_server(lambda path: (status, b""), Location=location) as server:
        warning = call(tmp_path, f"{server.address}/hook?token=S3CR3T")
    assert "S3CR3T" not in warning
    assert len(server.requests) == 1


def test_a_login_in_the_url_is_sent_as_basic_authentication(tmp_path):
    with web_server() as server:
        assert call(tmp_path, server.address.replace("//", "//me:S3%40CR3T@")) is None
    assert server.requests[0].headers["Authorization"] == f"Basic {b64encode(b'me:S3@CR3T').decode()}"
