import pytest

pytest.register_assert_rewrite("tool")
import tool  # noqa: E402, F401  (finds the binary before a test changes folder)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
