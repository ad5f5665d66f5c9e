import pytest

from cskeras.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        actual, printed = main([str(argument) for argument in arguments]), capsys.readouterr()
        assert actual == status, printed.err
        return printed.err if status else printed.out

    return run
