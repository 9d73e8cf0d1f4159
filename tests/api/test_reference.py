import runpy

from tests.conftest import PROJECT


def test_api_reference_is_current():
    """After a failure, run `make docs`."""
    build_reference = runpy.run_path(str(PROJECT / "docs/generate_api.py"))["build_reference"]
    assert (PROJECT / "docs/api.md").read_text() == build_reference()
