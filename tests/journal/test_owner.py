"""Telling whether a claim's process has died."""

import subprocess
import sys

import pytest

from toolrail.journal.owner import is_dead, this_process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux says when a process started.")


def test_a_process_is_dead_once_it_has_ended_or_another_has_its_id():
    code = "from toolrail.journal.owner import this_process; print(this_process(), flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        name = child.stdout.readline().strip()
        without_start = f"{child.pid}@{name.partition('@')[2]}"
        assert [is_dead(each) for each in (name, without_start, name.replace("@", "0@"))] == [False, False, True]
        assert not is_dead(
            name.replace("@", "0@").replace(":", ":1", 1)
        )  # By another clock, it starts at another time.
        child.communicate("\n")
    assert is_dead(name)


def test_so_is_the_one_that_had_this_ones_id_before_its_container_restarted():
    assert (is_dead(this_process()), is_dead(this_process().replace("@", "0@"))) == (False, True)
