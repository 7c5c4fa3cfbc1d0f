import shutil

import pytest
from harness import Project
from playwright.sync_api import sync_playwright


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    for child in project.children:
        child.kill()
        child.wait()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        quiet = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
