"""Read metrics with Prometheus's own parser."""

from prometheus_client.parser import text_string_to_metric_families


def series_of(text, pool="lab"):
    """Each value by its name and its labels' values, less the prefix and the pool."""
    found = {}
    for family in text_string_to_metric_families(text):
        assert family.type == "gauge" and family.documentation
        for name, labels, value, *_ in family.samples:
            assert name.startswith("htcondor_pool_") and labels.pop("pool") == pool
            key = " ".join([name.removeprefix("htcondor_pool_"), *labels.values()])
            assert key not in found
            found[key] = value
    return found
