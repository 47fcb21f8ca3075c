import pytest

from kube.duration import parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("500ms", 0.5),
        ("1h30m", 5400),
        (" 1.5 H ", 5400),
        ("2min", 120),
        ("14d", 14 * 86400),
        ("00:01:30", 90),
        ("1-12:00:00", 36 * 3600),
    ],
)
def test_every_spelling_gives_seconds(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "30", "-1s", "soon", "1h30", "1:30", "9" * 400 + "s"])
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="is not a duration"):
        parse_duration(text)
