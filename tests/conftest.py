import gc
import os
import signal
import time
from fnmatch import fnmatch

# Before any SDK is imported: no metadata service, no price list, no telemetry.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    PYDANTIC_AI_NO_BANNER="1",
    DO_NOT_TRACK="1",
)

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Hypothesis also draws constants from whichever of our modules are imported, and no setting turns that off. The
# examples would then depend on the tests that the same process had run before.
providers._get_local_constants = providers.Constants

# A shell starts background jobs with SIGINT ignored, and children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest_plugins = ["tests.clocks", "tests.engines"]

# `make test` leaves out these tests, and any other that is marked `slow`. The patterns match pytest's test ids.
SLOW = [
    # They start a browser, a database server or programs from npm.
    "tests/service/console/*",
    "tests/scale/*",
    "*postgresql*",
    "tests/service/frontends/*",
    "tests/integrations/mcp/test_conformance.py*",
    "*::test_a_gateway_to_three_real_servers*",
    # They start many processes, or wait for a server's background work.
    "*/test_kills.py*",
    "tests/cli/test_deciding.py*",
    "tests/integrations/mcp/server/test_stdio.py*",
    "tests/scripts/test_entries.py*",
    "tests/service/*test_lifecycle.py*",
    "tests/service/*test_sweeper.py*",
    "tests/service/*test_webhook.py*",
    # They run a type checker, or generate requests for every route.
    "tests/package/test_typing.py*",
    "tests/service/*test_document.py*",
]


def pytest_collection_modifyitems(items):
    for item in items:
        if any(fnmatch(item.nodeid, pattern) for pattern in SLOW):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="module", autouse=True)
def _short_collections():
    """Hide what is imported so far from the garbage collector. Looking through it stops every thread for a second."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _not_across_midnight():
    """Wait out the last minute of a day, after which budgets start anew and today is another date."""
    until_midnight = -time.time() % 86_400
    if until_midnight < 60:
        time.sleep(until_midnight)
