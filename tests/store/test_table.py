"""The store against a plain dictionary, with writes to disk at any moment."""

import random
from itertools import islice

import pytest

from ketflow_services.saved.store import SavedEarlyLabel
from ketflow_services.store.buffered import Store, write_changes
from ketflow_services.store.disk import Disk, DiskDamaged, DiskError, DiskInUse
from ketflow_services.store.table import Table


@pytest.mark.parametrize("write_share", [0.002, 0.2])
def test_a_table_keeps_its_keys_and_its_order(write_share, tmp_path):
    rng, store = random.Random(0), Store(Disk(tmp_path))
    table, plain = Table.of(store, b"t", SavedEarlyLabel), {}
    for _ in range(6000):
        key = b"%d" % rng.randrange(1500)
        entry = table.get(key)
        assert (entry and (entry.time, entry.number, entry.label)) == plain.get(key)
        if entry:
            table.remove(key, entry)
            del plain[key]
        if rng.random() < 0.8:
            plain[key] = rng.randrange(1000), table.next_number(), rng.random()
            time, number, label = plain[key]
            table.add(key, SavedEarlyLabel(rng.randrange(3), time, number, 1, label))
        if rng.random() < 0.02:
            oldest, drained = sorted(plain, key=plain.get)[:10], []
            for _, key, entry in islice(table.drain(lambda _, *place: place), 10):
                table.remove(key, entry)
                drained.append(key)
                del plain[key]
            assert drained == oldest
        if rng.random() < write_share:
            write_changes(store.disk, store.take_changes(), {})
    write_changes(store.disk, store.take_changes(), {})
    assert table.n_entries == len(plain) == len(list(store.disk.scan(b""))) / 2 > 200


def test_a_temporary_disk_leaves_nothing_behind(tmp_path):
    disk = Disk.temporary(tmp_path)
    disk.write([(b"k", b"v")], ())
    assert list(tmp_path.iterdir())
    del disk
    assert not list(tmp_path.iterdir())


def test_each_fault_of_a_folder_has_its_own_error(tmp_path):
    disk = Disk(tmp_path / "store")
    disk.write([(b"%d" % at, bytes(range(256))) for at in range(1000)], ())
    with pytest.raises(DiskInUse):
        Disk(disk.folder)
    disk.close()
    [file] = disk.folder.glob("*.sst")
    file.write_bytes(bytes(100) + file.read_bytes()[100:])
    with pytest.raises(DiskDamaged, match="checksum"):
        list(Disk(disk.folder).scan(b""))
    with pytest.raises(DiskError, match=r"cannot keep waiting events in .*Not a directory.*TMPDIR"):
        Disk(file / "below")
