"""Downloads through mirrors, proxies and bad days: wherever huggingface_hub gets through, gemlet must."""

import base64
import hashlib
import random
import signal
import socket
import ssl
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from tests.cli.mock_hub import MockHub
from tests.cli.pulling import assert_fails, pull

WEIGHTS = random.Random(2).randbytes(200_000)
FILES = {"README.md": b"words", "config.json": b"{}", "tokenizer.json": b"[1]", "model.safetensors": WEIGHTS}
USED = ["config.json", "tokenizer.json", "model.safetensors"]
RETRYING = {"GEMLET_DOWNLOAD_RETRIES": None}
AT_ONCE = {"Retry-After": 0}

NAMES = {"siblings": "names"}
MIRRORS = {
    "names without sizes": NAMES,
    "a tree in pages": {"siblings": None, "tree_page": 1},
    "MD5 for an ETag": NAMES | {"etag": lambda name, data: hashlib.md5(data).hexdigest()},
    "SHA-1 for an ETag": NAMES | {"etag": lambda name, data: hashlib.sha1(data).hexdigest()},
    "no lengths": NAMES | {"lengths": False},
    "compression": {"compress": True},
}


@pytest.fixture(autouse=True)
def repository(hub):
    hub.add("a/b", FILES)


def assert_pulls(gemlet, **variables):
    folder = pull(gemlet, "--force", "a/b", env=variables)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {name: FILES[name] for name in USED}
    return folder


def authorizations(hub):
    return {(seen.server, seen.authorization) for seen in hub.requests}


@pytest.mark.parametrize("ways", MIRRORS.values(), ids=MIRRORS)
def test_a_mirror_gives_the_blobs_that_it_gives_huggingface_hub(gemlet, hub, tmp_path, ways):
    vars(hub).update(ways)
    folder = assert_pulls(gemlet, HF_TOKEN="hf_x")
    assert authorizations(hub) == {("hub", "Bearer hf_x"), ("storage", None)}
    assert_pulls(gemlet)
    assert sorted(hub.fetched()) == sorted(USED)

    hub.compress = False  # huggingface_hub would take the length of a compressed HEAD for that of the file.
    for name in USED:
        theirs = hf_hub_download("a/b", name, endpoint=hub.url, token=False, cache_dir=tmp_path / "theirs")
        assert (folder / name).readlink() == Path(theirs).readlink()


@pytest.mark.parametrize("ways", ["names without sizes", "SHA-1 for an ETag", "no lengths"])
def test_a_hash_in_an_etag_is_checked(gemlet, hub, ways):
    vars(hub).update(MIRRORS[ways])
    hub.edit_body = lambda data: data[::-1] if data == WEIGHTS else data
    assert_fails(gemlet("pull", "--force", "a/b"), "model.safetensors", "damaged")


def test_a_gated_repository_that_withholds_its_hashes_says_why(gemlet, hub):
    vars(hub).update(NAMES, file_status=403)
    assert_fails(gemlet("pull", "a/b"), "HTTP 403", "terms")


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503, 504])
def test_passing_failures_are_retried(gemlet, hub, status):
    hub.failures = {part: [(status, AT_ONCE)] * 5 for part in ["/revision/", "model.safetensors"]}
    assert_pulls(gemlet, **RETRYING)
    assert not any(hub.failures.values())


@pytest.mark.parametrize(
    ("status", "headers", "requests"), [(503, AT_ONCE, 6), (404, AT_ONCE, 1), (429, {"Retry-After": 86400}, 1)]
)
def test_retries_end(gemlet, hub, status, headers, requests):
    hub.failures["/revision/"] = [(status, headers)] * 10
    assert_fails(gemlet("pull", "a/b", env=RETRYING), f"HTTP {status}")
    assert len(hub.requests) == requests


@pytest.mark.parametrize(
    ("headers", "seconds"), [({}, 1), ({"Retry-After": 90}, 90), ({"RateLimit": '"api";r=0;t=55'}, 55)]
)
def test_the_wait_is_the_one_asked_for_and_ctrl_c_ends_it(start, hub, monkeypatch, headers, seconds):
    monkeypatch.delenv("GEMLET_DOWNLOAD_RETRIES")
    hub.failures["/revision/"] = [(429, headers)] * 10
    process = start("pull", "a/b")
    assert f"HTTP 429; trying again in {seconds} s" in process.stderr.readline().decode()
    process.send_signal(signal.SIGINT)
    assert b"interrupted" in process.communicate(timeout=20)[1]


def test_a_broken_connection_is_resumed_in_the_same_run(gemlet, hub):
    hub.cut_at = 1000
    assert_pulls(gemlet, **RETRYING)
    assert hub.requests[-1].range == "bytes=1000-"


@pytest.fixture
def token_file(cache):
    cache.parent.mkdir()
    (cache.parent / "token").write_text("hf_expired\n")
    return cache.parent / "token"


def test_a_public_model_needs_no_valid_token(gemlet, hub, token_file):
    hub.valid_authorization = "Bearer hf_new"
    result = gemlet("pull", "--force", "a/b")
    assert (result.returncode, str(token_file) in result.stderr) == (0, True), result.stderr
    assert [seen.authorization for seen in hub.requests if seen.authorization] == ["Bearer hf_expired"]


def test_for_a_private_model_the_token_is_blamed(gemlet, hub, token_file):
    hub.valid_authorization, hub.private = "Bearer hf_new", True
    result = gemlet("pull", "a/b")
    assert_fails(result, str(token_file), "expired")
    assert "hf_expired" not in result.stderr
    assert_pulls(gemlet, HF_TOKEN="hf_new")


def test_implicit_tokens_can_be_turned_off(gemlet, hub, token_file):
    assert_pulls(gemlet, HF_HUB_DISABLE_IMPLICIT_TOKEN=1, HF_TOKEN="hf_x")
    assert authorizations(hub) == {("hub", None), ("storage", None)}


def test_a_mirror_that_redirects_its_listing_keeps_the_token(gemlet, hub):
    path = "/api/models/a/b/revision/main?blobs=true"
    hub.failures["/revision/"] = [(307, {"Location": path}), (308, {"Location": hub.storage_url + path})]
    assert_pulls(gemlet, HF_TOKEN="hf_x")
    assert [seen.server for seen in hub.requests[:3]] == ["hub", "hub", "storage"]
    assert authorizations(hub) == {("hub", "Bearer hf_x"), ("storage", None)}


def test_a_login_in_the_endpoint_is_sent_there_alone_and_never_shown(gemlet, hub):
    hub.valid_authorization, hub.private = f"Basic {base64.b64encode(b'me:p@ss').decode()}", True
    assert_pulls(gemlet, HF_ENDPOINT=hub.url.replace("//", "//me:p%40ss@"), HF_TOKEN="hf_x")
    assert authorizations(hub) == {("hub", hub.valid_authorization), ("storage", None)}
    result = gemlet("pull", "a/b", env={"HF_ENDPOINT": hub.url.replace("//", "//me:secret@")})
    assert_fails(result, hub.url, "401")
    assert "secret" not in result.stderr


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_a_proxy(gemlet, hub, variable):
    hub.add("a/b", {"m.gguf": b""})
    with socket.socket() as deaf:  # So that only the proxy can answer.
        deaf.bind(("127.0.0.1", 0))
        unset = dict.fromkeys(["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY", "no_proxy", "NO_PROXY"])
        variables = unset | {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}", variable: hub.url}
        assert pull(gemlet, "a/b", env=variables).name == "m.gguf"
        assert_fails(gemlet("pull", "a/b", env=variables | {"NO_PROXY": "127.0.0.1"}), "cannot be reached")


def test_a_hub_that_is_out_of_reach_is_not_tried_again(gemlet, hub):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        variables = RETRYING | {"HF_ENDPOINT": f"https://127.0.0.1:{deaf.getsockname()[1]}"}
        refusing_proxy = {"https_proxy": hub.url, "no_proxy": None, "NO_PROXY": None}  # It makes no tunnels.
        for route in [{}, refusing_proxy]:
            result = gemlet("pull", "a/b", env=variables | route)
            assert_fails(result, "cannot be reached")
            assert "trying again" not in result.stderr


def test_a_slow_mirror_gets_the_timeout_for_metadata(gemlet):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}", "HF_HUB_DOWNLOAD_TIMEOUT": 300}
        assert_fails(gemlet("pull", "a/b", env=variables | {"HF_HUB_ETAG_TIMEOUT": 1}), "nothing arrived for 1 s")


def test_a_private_certificate_authority(gemlet, tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "certificates" / "ours.pem"
    certificate.parent.mkdir()
    make = (
        "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    )
    for command in [[*make.split(), "-keyout", key, "-out", certificate], ["rehash", certificate.parent]]:
        subprocess.run(["openssl", *command], capture_output=True, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    places = dict.fromkeys(["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"], certificate)
    places["SSL_CERT_DIR"] = certificate.parent
    with MockHub(context) as secure:
        secure.add("a/b", FILES)
        variables = dict.fromkeys(places) | {"HF_ENDPOINT": secure.url} | RETRYING
        assert_fails(gemlet("pull", "a/b", env=variables), "certificate", "SSL_CERT_FILE")
        for name, place in places.items():
            assert_pulls(gemlet, **variables | {name: place})
