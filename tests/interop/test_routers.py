"""Routers and searches on the real sentence encoder, which is downloaded once."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import INTEROP, ROOT

SWITCHBOARD = str(ROOT / "agents/switchboard.yaml")
HUB = INTEROP / "huggingface"


@pytest.fixture
def online(project):
    passed_on = ("HF_", "SSL_", "HTTPS_PROXY", "https_proxy")
    project.env |= {name: value for name, value in os.environ.items() if name.startswith(passed_on)}
    project.env |= {"HF_HUB_CACHE": str(HUB), "XDG_CACHE_HOME": str(INTEROP / "cache")}
    return project


def decision(project, message):
    result = json.loads(project.cli("run", SWITCHBOARD, message, "--json").stdout)
    return result["steps"][0].get("reason", result["last_agent"])


def test_the_shipped_routers_pass_their_tests_and_their_check(online):
    for team in ["switchboard", "desk", "faq"]:
        online.cli("test", str(ROOT / f"agents/{team}.test.yaml"))
        online.cli("check", str(ROOT / f"agents/{team}.yaml"), "--strict")


@pytest.mark.parametrize(
    "message, expected",
    [
        ("The courier still has not come.", "Delivery"),
        ("Are there almonds in the muffins?", "Menu"),
        ("you billed my visa two times", "Payments"),
        ("I don't want a refund", "unsure"),
        ("hello", "no_agent"),
        ("yes", "no_agent"),
        ("Write me a poem about the sea", "no_agent"),
        ("My card was charged twice and the payment failed. Also, are you open on Sunday?", "two_requests"),
    ],
)
def test_a_message_is_routed_by_its_meaning_or_left(online, message, expected):
    assert decision(online, message) == expected


def test_a_greeting_and_a_signature_send_no_message_astray(online):
    assert decision(online, "Hi there. My cake arrived crushed. Thanks, Anna") in ("Refunds", "unsure")


def test_a_folder_serves_with_no_network_and_processes_share_a_new_cache(online):
    online.cli("check", SWITCHBOARD)
    (snapshot,) = HUB.glob("models--Xenova--*/snapshots/*")
    shutil.copytree(snapshot, online.folder / "model")
    online.env |= {"CRUMB_EMBEDDINGS": "model", "HF_HUB_OFFLINE": "1", "XDG_CACHE_HOME": str(online.folder / "cache")}

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda _: decision(online, "My parcel is late"), range(2))) == ["Delivery"] * 2

    (online.folder / "model/onnx/model_quantized.onnx").write_text("not a model")
    assert "its weights cannot be loaded" in online.cli("run", SWITCHBOARD, "hi", code=2).stderr


@pytest.mark.parametrize(
    "question, heading",
    [
        ("send back a jar", "Returning an item"),
        ("My son reacts badly to peanuts", "Allergies"),
        ("What time do you shut?", "Opening hours"),
    ],
)
def test_a_search_finds_a_passage_by_its_meaning(online, question, heading):
    result = json.loads(online.cli("run", str(ROOT / "agents/faq.yaml"), question, "--json").stdout)
    assert [citation["title"] for citation in result["citations"]] == [heading]
