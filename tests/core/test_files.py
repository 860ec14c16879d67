"""Stored files, when a byte of them changes or their writer is killed."""

import multiprocessing
import os
import signal

import numpy as np
import pytest

from labelfactory.core.arrays import load_arrays, save_arrays
from labelfactory.core.errors import InputError
from labelfactory.core.files import atomic_path, write_atomically


@pytest.mark.parametrize("seed", range(20))
def test_any_changed_byte_of_stored_arrays_is_noticed_or_harmless(tmp_path, seed):
    random, path = np.random.default_rng(seed), tmp_path / "arrays"
    header, values = {"frames": [[1, "2/3"]] * 9}, random.normal(size=(6, 5)).astype(np.float16)
    save_arrays(path, header, {"values": values})
    content = bytearray(path.read_bytes())
    content[random.integers(len(content))] ^= 1 << random.integers(8)
    path.write_bytes(content)
    try:
        found = load_arrays(path)
    except InputError:
        return
    assert found[0]["frames"] == header["frames"]
    assert found[1]["values"].tobytes() == values.tobytes()


def _die_while_writing(path):
    with atomic_path(path) as partial:
        partial.write_text("half")
        os.kill(os.getpid(), signal.SIGKILL)


def test_a_killed_writers_temporary_file_goes_and_a_living_writers_stays(tmp_path):
    killed = multiprocessing.get_context("forkserver").Process(
        target=_die_while_writing, args=[tmp_path / "boxes.json"]
    )
    killed.start()
    killed.join()
    assert len(list(tmp_path.iterdir())) == 1
    with atomic_path(tmp_path / "boxes.json") as partial:
        partial.write_text("whole")
        write_atomically(tmp_path / "other.json", "")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["boxes.json", "other.json"]
