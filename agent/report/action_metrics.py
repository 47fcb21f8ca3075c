"""Metrics of the offer and of evictions."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from agent.actions.dispatch import Actions


def of_actions(actions: Actions) -> Iterator[Metric]:
    if actions.publisher:
        offer = actions.publisher.describe()
        for key, text in (
            ("published", "A batch resource on the Node, in millicores or bytes."),
            ("requested", "What the node's unfinished pods request of a batch resource."),
        ):
            gauge = GaugeMetricFamily(f"slackwater_batch_{key}", text, labels=("resource",))
            for name, amount in offer[key].items():
                gauge.add_metric((name,), amount)
            yield gauge
        state = GaugeMetricFamily("slackwater_offer", "The offer's state.", labels=("state",))
        state.add_metric((offer["state"],), 1)
        yield state
    if actions.evictor:
        evictions = CounterMetricFamily(
            "slackwater_evictions", "Evictions tried.", labels=("feature", "resource", "outcome")
        )
        for labels, count in actions.evictor.counts.items():
            evictions.add_metric(labels, count)
        yield evictions
