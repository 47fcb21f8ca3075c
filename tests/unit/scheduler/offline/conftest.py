import json

import pytest

from slackwater.cli import main


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    """Keyword arguments are files, with `_` for the dot. Gives the output, or the error."""
    monkeypatch.chdir(tmp_path)

    def run(command, status=0, **files):
        for name, content in files.items():
            text = content if isinstance(content, str) else json.dumps(content)
            (tmp_path / name.replace("_", ".")).write_text(text)
        assert main(command.split()) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in command else out

    return run
