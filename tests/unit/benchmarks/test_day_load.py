"""The requests and the jobs that every arm gets."""

import subprocess
from dataclasses import replace
from itertools import islice

import pytest

from benchmarks.day.backlog import Backlog, Job, jobs
from benchmarks.day.job import KINDS
from benchmarks.day.manifests import job_pod
from benchmarks.day.server import arrivals

STEP_CPU_S = {"lzma": 0.004, "bz2": 0.002}


def some_jobs(minutes=10, burst=4):
    return list(islice(jobs(STEP_CPU_S, minutes, burst), 60))


def test_arrivals_follow_each_steps_rate_and_repeat():
    times_s = list(arrivals([100, 1000], 20, "seed"))
    assert times_s == sorted(times_s) == list(arrivals([100, 1000], 20, "seed"))
    assert sum(each < 10 for each in times_s) == pytest.approx(1000, rel=0.1)
    assert sum(10 <= each < 20 for each in times_s) == pytest.approx(10_000, rel=0.05)
    assert times_s != list(arrivals([100, 1000], 20, "another"))


def test_the_jobs_repeat_and_have_every_shape():
    assert some_jobs() == some_jobs()
    shapes = {(job.request_millicores, job.pause_s > 0, job.workers) for job in some_jobs()[:6]}
    steady = {(125, False, 1), (250, False, 1), (500, False, 2)}
    assert shapes == steady | {(125, True, 1), (250, True, 2), (500, True, 4)}


@pytest.mark.parametrize("minutes, least_s, most_s", [(10, 5, 30.01), (1, 0.5, 3.01)])
def test_a_jobs_work_scales_with_the_day(minutes, least_s, most_s):
    assert all(least_s <= j.steps * STEP_CPU_S[j.kind] <= most_s for j in some_jobs(minutes))


def test_more_always_waits_than_fits_even_if_only_small_jobs_start():
    backlog, waiting = Backlog(jobs(STEP_CPU_S, 10, 4), 2000), []
    for _ in range(20):
        waiting += backlog.to_submit()
        assert sum(job.request_millicores for job in waiting) > 2000
        assert not list(backlog.to_submit())
        small = next(job for job in waiting if job.request_millicores == 125)
        waiting.remove(small)
        backlog.started(small.name)
    assert backlog.running_millicores == 20 * 125


def test_only_an_evicted_job_comes_again_and_with_all_its_work():
    backlog = Backlog(jobs(STEP_CPU_S, 10, 4), 2000)
    first, second, *_ = backlog.to_submit()
    for job, evicted in ((first, False), (second, True)):
        backlog.started(job.name)
        backlog.ended(job.name, evicted=evicted)
    assert [job for job in backlog.to_submit() if job.number <= 2] == [replace(second, attempt=2)]
    assert backlog.running_millicores == 0


def test_a_job_asks_for_the_same_amounts_under_either_name():
    job = Job(1, "bz2", 10, 0, 250, 1000)
    ordinary, batch = (job_pod(job, borrows=each)["spec"] for each in (False, True))
    assert (ordinary["schedulerName"], batch["schedulerName"]) == (
        "default-scheduler",
        "slackwater",
    )
    assert ordinary["containers"][0]["resources"] == {
        "requests": {"cpu": "250m", "memory": "128Mi"},
        "limits": {"cpu": "1000m", "memory": "128Mi"},
    }
    assert batch["containers"][0]["resources"] == {
        "requests": {"kubernetes.io/batch-cpu": "250", "kubernetes.io/batch-memory": "128Mi"},
        "limits": {"kubernetes.io/batch-cpu": "1000", "kubernetes.io/batch-memory": "128Mi"},
    }


@pytest.mark.parametrize("kind, status", [*((kind, 0) for kind in KINDS), ("unknown", 1)])
def test_a_job_ends_with_its_workers_status(kind, status):
    (container,) = job_pod(Job(1, kind, 4, 0.001, 250, 1000), borrows=True)["spec"]["containers"]
    assert subprocess.run(container["command"], capture_output=True).returncode == status
