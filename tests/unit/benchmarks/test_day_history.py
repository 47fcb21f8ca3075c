"""Which day the service follows, and what the command refuses."""

import tarfile

import pytest

from benchmarks.day import options
from benchmarks.day.history import LEAST_PERCENT, STEPS, Day, built_in, read_day


def write(path, percents, step_s=300):
    rows = (f"{1_700_000_000 + step_s * n},{each},10" for n, each in enumerate(percents))
    path.write_text("\n".join(["timestamp,cpu_percent,memory_percent", *rows]))
    return path


@pytest.fixture(params=["directory", "archive"])
def three_jobs(request, tmp_path):
    """Each uses one point more on its second day."""
    directory = tmp_path / "jobs"
    directory.mkdir()
    for name, percent in (("a", 70), ("b", 10), ("c", 30)):
        write(directory / f"{name}.csv", [percent] * STEPS + [percent + 1] * STEPS)
    if request.param == "directory":
        return directory
    with tarfile.open(tmp_path / "jobs.tar.gz", "w:gz") as archive:
        for name in "cab":
            archive.add(directory / f"{name}.csv", f"jobs/{name}.csv")
    return tmp_path / "jobs.tar.gz"


@pytest.mark.parametrize(
    "job, number, percent, source",
    [
        (None, None, 31, "day 2 of c.csv"),
        ("busiest", None, 71, "day 2 of a.csv"),
        ("quietest", 1, 10, "day 1 of b.csv"),
        ("a", 1, 70, "day 1 of a.csv"),
    ],
)
def test_a_job_is_picked_by_rank_or_name(three_jobs, job, number, percent, source):
    day = read_day(three_jobs, job, number)
    assert day.percents == (percent,) * STEPS
    assert day.source.startswith(source)


def test_finer_rows_are_averaged_and_a_single_day_is_the_default(tmp_path):
    path = write(tmp_path / "usage.csv", [10, 20, 30, 40, 50] * STEPS, step_s=60)
    assert read_day(path, None, None) == Day("day 1 of usage.csv", (30,) * STEPS)


def test_a_short_gap_keeps_the_last_figure_and_the_service_never_rests(tmp_path):
    path = write(tmp_path / "usage.csv", ["", 20, "", "", 0] + [5] * (STEPS - 5))
    assert read_day(path, None, None).percents[:6] == (20, 20, 20, 20, LEAST_PERCENT, 5)


@pytest.mark.parametrize("peak, millicores", [(55, 1100), (55.1, 1200), (100, 2000)])
def test_the_service_requests_its_peak_rounded_up(peak, millicores):
    assert Day("", (1, peak)).request_millicores(2) == millicores


def test_without_options_it_is_the_built_in_day_in_three_arms():
    args, day = options.parse([])
    assert day == built_in()
    assert args.arms == ["alone", "ordinary", "slackwater"]


@pytest.mark.parametrize(
    "arguments, said",
    [
        ("--minutes=0", "--minutes must be from"),
        ("--minutes=nan", "--minutes must be from"),
        ("--burst=0.5", "--burst must be from"),
        ("--job=busiest", "need --trace"),
        ("--features=nonsense", "nonsense"),
        ('--settings={"overSubscription":{"ceiling":"high"}}', "ceiling"),
        ("--trace=missing.csv", "missing.csv"),
        ("--trace=empty", "holds no .csv file"),
        ("--trace=bad.csv", "line 3"),
        ("--trace=short.csv", "day 1 has no CPU figure for over an hour"),
        ("--trace=short.csv --day=3", "day 3 has no CPU figure"),
        ("--trace=short.csv --job=other", "no job other"),
    ],
)
def test_bad_options_are_refused_with_the_reason(tmp_path, monkeypatch, capsys, arguments, said):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    write(tmp_path / "bad.csv", [10, 140])
    write(tmp_path / "short.csv", [10] * 200)
    with pytest.raises(SystemExit, match="2"):
        options.parse(arguments.split())
    assert said in capsys.readouterr().err.splitlines()[-1]
