import pytest

from dagefast import AutoLabeler
from dagefast.auto import distill
from tests.student.tables import customers, partly


@pytest.fixture(scope="session")
def ensemble():
    table, truth = customers(900)
    return AutoLabeler(device="cpu", random_state=0).fit(table, partly(truth))


@pytest.fixture(scope="session")
def student(ensemble):
    return ensemble.distill()


@pytest.fixture
def briefly(monkeypatch):
    """Short training, whatever comes of it: for tests of anything but the student's accuracy."""
    monkeypatch.setattr(distill, "_EFFORTS", (distill.Effort(1500, 150, (32, 32), 1),) * 2)
