import signal

import pytest

from tests.engines import HOST, Redis, Sentinel, require_engines
from tests.support import call, eventually
from toolrail import ToolExecutor, UsageError, tool


def test_a_rate_limit_holds_across_a_failover():
    require_engines()
    import redis

    def send(executor):
        result = executor.execute(call("look"))
        return result.error.type if result.error else result.output

    look = tool("look", effect="read", rate_limit="2/hour", max_retries=0)(lambda: "seen")
    with Redis("--repl-diskless-sync-delay", "0") as primary, Redis("--replicaof", HOST, str(primary.port)) as replica:
        eventually(lambda: redis.Redis(HOST, replica.port).info()["master_link_status"] == "up")
        with Sentinel(primary) as sentinel:
            one, other = (ToolExecutor([look], limits=sentinel.url) for _ in range(2))
            assert [send(one), send(other), send(one)] == ["seen", "seen", "rate_limit"]
            watcher = redis.Redis(HOST, sentinel.port)
            eventually(lambda: [each for each in watcher.sentinel_slaves("limits") if each["master-port"]])
            eventually(redis.Redis(HOST, replica.port).keys)
            primary.stop(signal.SIGKILL)
            assert eventually(lambda: {send(one)} - {"unavailable"}, 60) == {"rate_limit"}


def test_a_sentinel_url_needs_the_name_of_a_service():
    pytest.importorskip("redis")
    with pytest.raises(UsageError, match="looks like"):
        ToolExecutor([], limits=f"redis+sentinel://{HOST}:1")
