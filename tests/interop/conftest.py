import pytest
from harness import Project


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    for child in project.children:
        child.kill()
        child.wait()
