from collections import Counter

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

# These need `make test-peers` and `make test-site`, which pass their directories explicitly.
collect_ignore = ["peers", "site"]

# Use the same few examples on every run, with no deadline, so that results do not depend on machine load.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    max_examples=25,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Hypothesis also draws constants from whichever of our modules are loaded, which depends on the order of the tests.
providers._get_local_constants = lambda: providers._local_constants


def pytest_configure(config):
    config.addinivalue_line("markers", "sweep(stride): all but one in every `stride` cases are marked `exhaustive`")


@pytest.hookimpl(tryfirst=True)  # The marks must exist before `-m` selects by them.
def pytest_collection_modifyitems(items):
    """Keep the cases 0, `stride`, 2 * `stride`, ... of each sweep in the default suite."""
    case_counts = Counter()
    for item in items:
        if marker := item.get_closest_marker("sweep"):
            test_id = (item.parent.nodeid, item.originalname)
            if case_counts[test_id] % marker.kwargs["stride"]:
                item.add_marker(pytest.mark.exhaustive)
            case_counts[test_id] += 1
