import pytest

from policies.api.classify import BATCH_CPU, KOORDINATOR_CLASS, PREEMPTABLE, QOS_LEVEL, classify


@pytest.mark.parametrize(
    ("annotations", "labels", "requests", "offline", "warns"),
    [
        pytest.param({}, {}, {"cpu": 1}, False, False, id="no-marker"),
        pytest.param({PREEMPTABLE: " True\n"}, {}, {}, True, False, id="case-and-spaces"),
        pytest.param({}, {PREEMPTABLE: "true"}, {}, True, False, id="label"),
        pytest.param(
            {PREEMPTABLE: "false"}, {PREEMPTABLE: "true"}, {}, False, True, id="annotation-wins"
        ),
        pytest.param({QOS_LEVEL: "be"}, {}, {}, True, False, id="volcano-level"),
        pytest.param(
            {QOS_LEVEL: "LS"}, {KOORDINATOR_CLASS: "BE"}, {}, False, True, id="level-wins"
        ),
        pytest.param({}, {KOORDINATOR_CLASS: "BE"}, {}, True, False, id="koordinator"),
        pytest.param({QOS_LEVEL: "LC"}, {}, {BATCH_CPU: 500}, True, True, id="what-is-lent-wins"),
        pytest.param({}, {}, {BATCH_CPU: 0}, False, False, id="nothing-lent"),
        pytest.param(
            {PREEMPTABLE: "yes"}, {PREEMPTABLE: "true"}, {}, False, True, id="junk-is-online"
        ),
    ],
)
def test_one_rule_classifies(annotations, labels, requests, offline, warns):
    verdict = classify(annotations, labels, requests)
    assert (verdict.offline, verdict.warning is not None) == (offline, warns)


def test_a_huge_value_is_quoted_briefly_on_one_line():
    warning = classify({PREEMPTABLE: "a\nb" * 100_000}, {}, {}).warning
    assert len(warning) < 400
    assert "\n" not in warning
