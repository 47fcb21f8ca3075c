"""Flags that do not go with a form of `backtest` are refused before any work."""

import pytest

from slackwater.cli import main

SERVER = "--prometheus=http://127.0.0.1:0"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "give USAGE.csv or --prometheus URL"),
        (f"usage.csv {SERVER}", "not both"),
        ("usage.csv --since=10d", "--since goes only with --prometheus"),
        ("usage.csv --cpu-price=0", "--cpu-price goes only with --prometheus"),
        ("usage.csv --header=a:b", "--header goes only with --prometheus"),
        (f"{SERVER} --plot=a.png", "--plot goes only with a usage file"),
        (f"{SERVER} --unit=percent", "--unit goes only with a usage file"),
        (f"{SERVER} --out=offers.csv", "must end in .html"),
        (f"{SERVER} --since=1h", "at least 2h"),
    ],
)
def test_a_flag_of_the_other_form_is_refused(capsys, flags, words):
    assert main(["backtest", *flags.split()]) == 2
    assert words in capsys.readouterr().err
