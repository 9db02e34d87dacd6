import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from PIL import Image

from ketflow import Quanvolution
from ketflow.errors import InputError, KetflowError
from ketflow.quanvolution.bank import FilterBank
from ketflow.saved import container
from ketflow_services.quanvolution import job
from ketflow_services.saved.sidecar import PART, SavedPart
from tests.support.command import KETFLOW, ketflow
from tests.support.images import bars, noise, run_sidecar, write_folder
from tests.support.monitoring import Scrape, get
from tools.kafka.harness import wait_until

IMAGES, LABELS = bars(24)
EXPECTED = Quanvolution().transform(IMAGES)


@pytest.fixture
def source(tmp_path):
    np.savez(tmp_path / "in.npz", images=IMAGES, labels=LABELS)
    return tmp_path / "in.npz"


class Stop(Exception):
    pass


def interrupt(source, out, chunks, **settings):
    reports = iter(range(chunks - 1, -1, -1))

    def report(step):
        if not next(reports):
            raise Stop

    with pytest.raises(Stop):
        run_sidecar(source, out, report, **settings)


def test_an_npz_holds_the_librarys_features_and_the_bank_that_made_them(source, tmp_path):
    _, output = run_sidecar(source, tmp_path / "new/out.npz", chunk_images=5)
    np.testing.assert_array_equal(output["features"], EXPECTED)
    np.testing.assert_array_equal(output["labels"], LABELS)
    bank = FilterBank.from_bytes(output["bank"].tobytes())
    assert output["fingerprint"] == bank.fingerprint == Quanvolution().fingerprint
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["out.npz"]


def test_zarr_holds_the_same_and_can_be_written_again(tmp_path):
    zarr = pytest.importorskip("zarr")
    images = noise(7, 300, 300)
    np.save(tmp_path / "in.npy", images)
    for chunk_images in (3, 1):
        run_sidecar(tmp_path / "in.npy", tmp_path / "out.zarr", chunk_images=chunk_images)
    group = zarr.open_group(tmp_path / "out.zarr", mode="r")
    np.testing.assert_array_equal(group["features"][:], Quanvolution().transform(images))
    assert group["ids"][:].tolist() == [f"in.npy:{index}" for index in range(7)]
    assert group.attrs["fingerprint"] == Quanvolution().fingerprint


def test_parquet_rows_are_pooled_labelled_and_named_for_their_bank(tmp_path):
    folder = write_folder(tmp_path / "in", IMAGES[:3], ["", "b", "c"])
    out = tmp_path / "a [1]" / "out.parquet"
    run_sidecar(folder, out, chunk_images=1, pool=2)
    layer = Quanvolution(pool=2, flatten=True).fit(IMAGES)
    rows = pl.read_parquet(out.read_bytes())
    assert rows.columns == ["id", "label", *layer.get_feature_names_out()]
    assert rows["label"].to_list() == [None, "b", "c"]
    np.testing.assert_array_equal(rows[:, 2:].to_numpy(), layer.transform(IMAGES[:3]))
    assert pl.read_parquet_metadata(out.read_bytes())["fingerprint"] == layer.fingerprint


def test_parquet_columns_take_the_names_that_were_set(source, tmp_path):
    run_sidecar(source, tmp_path / "out.parquet", id="key", label="y")
    assert pl.read_parquet(tmp_path / "out.parquet").columns[:2] == ["key", "y"]


def test_shuffling_keeps_each_image_with_its_id_and_label(source, tmp_path):
    _, output = run_sidecar(source, tmp_path / "out.npz", shuffle=True, chunk_images=7)
    order = [int(id.split(":")[1]) for id in output["ids"]]
    assert sorted(order) == list(range(24)) != order
    np.testing.assert_array_equal(output["features"], EXPECTED[order])
    np.testing.assert_array_equal(output["labels"], LABELS[order])


def test_a_resumed_job_skips_whole_parts_and_redoes_changed_or_damaged_ones(tmp_path):
    folder, out = write_folder(tmp_path / "in", IMAGES, ["a"] * 24), tmp_path / "out.npz"
    (folder / "a/000.txt").write_text("stray")
    interrupt(folder, out, 1, chunk_images=5)
    (first,) = (tmp_path / ".out.npz.parts").glob("[0-9a-f]*")
    interrupt(folder, out, 2, chunk_images=5)
    (second,) = set((tmp_path / ".out.npz.parts").glob("[0-9a-f]*")) - {first}
    interrupt(folder, out, 4, chunk_images=5)
    assert not out.exists()
    second.write_bytes(second.read_bytes()[:-1])
    Image.fromarray(IMAGES[0]).save(folder / "a/010.png")
    progress, output = run_sidecar(folder, out, chunk_images=5)
    assert (progress.resumed, progress.made, len(progress.skipped)) == (9, 15, 1)
    np.testing.assert_array_equal(output["features"], EXPECTED[[*range(10), 0, *range(11, 24)]])


def test_a_part_whose_columns_do_not_match_is_made_again(source, tmp_path):
    interrupt(source, tmp_path / "out.npz", 1, chunk_images=5)
    (path,) = (tmp_path / ".out.npz.parts").glob("[0-9a-f]*")
    part = PART.load(path, SavedPart)
    part.ids.pop()
    PART.save(part, path)
    progress, output = run_sidecar(source, tmp_path / "out.npz", chunk_images=5)
    assert progress.resumed == 0
    np.testing.assert_array_equal(output["features"], EXPECTED)


def test_resuming_with_a_size_brings_in_the_images_that_were_skipped(tmp_path):
    folder = write_folder(tmp_path / "in", [*IMAGES[:2], noise(7, 7), IMAGES[2]], "aaaa")
    interrupt(folder, tmp_path / "out.npz", 1, chunk_images=3)
    progress, output = run_sidecar(folder, tmp_path / "out.npz", chunk_images=3, size="12")
    assert progress.images == len(output["features"]) == 4


def test_parts_of_another_bank_are_not_resumed(source, tmp_path):
    interrupt(source, tmp_path / "out.npz", 2, chunk_images=5, seed=1)
    _, output = run_sidecar(source, tmp_path / "out.npz", chunk_images=5, workers=3)
    np.testing.assert_array_equal(output["features"], EXPECTED)


@pytest.mark.parametrize("name", ["out.npz", "out.parquet", "out.zarr"])
def test_another_banks_output_is_replaced_only_by_force(source, tmp_path, name):
    if name.endswith("zarr"):
        pytest.importorskip("zarr")
    run_sidecar(source, tmp_path / name)
    with pytest.raises(InputError, match="already holds features of bank"):
        run_sidecar(source, tmp_path / name, seed=1)
    run_sidecar(source, tmp_path / name, seed=1, force=True)
    run_sidecar(source, tmp_path / name, seed=1)


def test_a_folder_of_the_users_is_never_replaced(source, tmp_path):
    (tmp_path / "out.npz").mkdir()
    with pytest.raises(InputError, match="did not write"):
        run_sidecar(source, tmp_path / "out.npz", force=True)


def test_two_jobs_cannot_share_an_output(source, tmp_path):
    def start_another(step):
        with pytest.raises(InputError, match="another job is writing"):
            run_sidecar(source, tmp_path / "out.npz")

    _, output = run_sidecar(source, tmp_path / "out.npz", start_another, chunk_images=12)
    np.testing.assert_array_equal(output["features"], EXPECTED)


def test_a_bank_and_a_memo_table_carry_over_to_the_next_job(source, tmp_path):
    memo, bank = tmp_path / "memo", tmp_path / "bank"
    design = {"seed": 3, "shots": 20, "coupling_map": "0-1,1-2,2-3", "padding": "2"}
    first, expected = run_sidecar(source, tmp_path / "a.npz", memo=memo, save_bank=bank, **design)
    second, output = run_sidecar(source, tmp_path / "b.npz", memo=memo, bank=bank)
    assert first.counts.circuits > 0 == second.counts.circuits
    np.testing.assert_array_equal(output["features"], expected["features"])
    with pytest.raises(InputError, match="drawn with seed=3"):
        run_sidecar(source, tmp_path / "c.npz", bank=bank, seed=4)


def test_a_budget_must_cover_the_whole_job_less_what_is_done(source, tmp_path):
    out, settings = tmp_path / "out.npz", {"memo_mb": 0, "chunk_images": 2}
    whole = run_sidecar(source, tmp_path / "whole.npz", **settings)[0].counts.circuits
    steps = []
    with pytest.raises(KetflowError, match=f"needs {whole:,} circuit runs"):
        run_sidecar(source, out, steps.append, **settings, budget=whole - 1)
    assert not steps
    interrupt(source, out, 1, **settings)
    progress, output = run_sidecar(source, out, **settings, budget=whole - 1)
    assert progress.resumed > 0
    np.testing.assert_array_equal(output["features"], EXPECTED)


def test_a_killed_job_leaves_no_output_and_resumes_to_the_same_result(tmp_path):
    images, out, parts = noise(600, 4, 4), tmp_path / "out.npz", tmp_path / ".out.npz.parts"
    np.save(tmp_path / "in.npy", images)
    flags = ["--out", out, "--shots", "100", "--chunk-images", "2", "--http-port", "0"]
    arguments = ["quanvolve", tmp_path / "in.npy", *flags]
    command = [*KETFLOW, *arguments, "--workers", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
        url = job.stderr.readline().split()[-1]
        wait_until(lambda: len(list(parts.glob("[0-9a-f]*"))) > 5, "some parts")
        metrics = Scrape(get(url)[1])
        job.kill()
    assert metrics("quanvolution_job_images") == 600
    assert metrics("quanvolution_shots_total") > 0
    assert not out.exists()
    resumed = ketflow(*arguments)
    assert resumed.returncode == 0
    assert "(0 done earlier)" not in resumed.stderr
    with np.load(out) as output:
        np.testing.assert_array_equal(output["features"], Quanvolution(shots=100).transform(images))


def test_two_dask_worker_processes_give_the_plain_result(source, tmp_path):
    distributed = pytest.importorskip("distributed")
    settings = {"shots": 100, "chunk_images": 2}
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        run_sidecar(source, tmp_path / "dask.npz", scheduler=cluster.scheduler_address, **settings)
        with cluster.get_client() as client:
            counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert [count > 0 for count in counts.values()] == [True, True]
    run_sidecar(source, tmp_path / "plain.npz", **settings)
    assert (tmp_path / "dask.npz").read_bytes() == (tmp_path / "plain.npz").read_bytes()


def test_the_command_names_and_counts_what_it_skips_and_draws_a_sheet(tmp_path):
    folder = write_folder(tmp_path / "in", IMAGES[:3], "abc")
    (folder / "[red]\x1b[2J.png").write_text("no picture")
    arguments = ["quanvolve", folder, "--out", folder / "out.npz", "--sheet", folder / "sheet.png"]
    ketflow(*arguments)
    result = ketflow(*arguments)
    assert result.returncode == 3
    assert r"skipped in/[red]\x1b[2J.png: it is not a PNG" in result.stderr
    assert "3 images to" in result.stderr
    assert "1 skipped" in result.stderr
    with Image.open(folder / "sheet.png") as sheet:
        assert sheet.width > 2 * sheet.height


def test_the_command_writes_nothing_if_no_image_can_be_used(tmp_path):
    (tmp_path / "a.png").write_text("no picture")
    result = ketflow("quanvolve", tmp_path, "--out", tmp_path / "out.npz", "--size", 8)
    assert result.returncode == 1
    assert "none of the 1 images" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["a.png"]


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("out.csv", {}, "must end in .npz"),
        ("in.npz", {}, "is the input"),
        ("out.npz", {"size": "8by8"}, "'8by8'; write it like"),
        ("out.parquet", {"label": "id"}, "must name different fields"),
        ("out.npz", {"size": "0"}, "--size must give"),
        ("out.npz", {"size": "8000"}, "over the limit of 512 MiB"),
        ("out.npz", {"coupling_map": "0,1"}, "write it like"),
        ("out.npz", {"padding": "full"}, "one of same, valid"),
        ("out.npz", {"budget": 9, "workers": 2}, "need one worker"),
    ],
)
def test_unusable_settings_are_refused_before_any_work(source, tmp_path, name, settings, cause):
    with pytest.raises(InputError, match=cause):
        run_sidecar(source, tmp_path / name, **settings)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    ("setting", "name", "cause"),
    [
        ("save_bank", "in.npz", "is the input; --save-bank"),
        ("sheet", "in.npz", "is the input; --sheet"),
        ("memo", "out.npz", "is --out; --memo"),
        ("sheet", "sheet.jpg", "must end in .png"),
    ],
)
def test_a_side_file_replaces_neither_input_nor_output(source, tmp_path, setting, name, cause):
    with pytest.raises(InputError, match=cause):
        run_sidecar(source, tmp_path / "out.npz", **{setting: tmp_path / name})


def test_the_command_offers_no_flag_for_training():
    flags = ketflow("quanvolve", "--help").stdout
    assert "--shots" in flags
    assert "--gradient" not in flags


def test_costly_circuits_come_in_small_chunks(tmp_path):
    np.save(tmp_path / "in.npy", np.zeros((40, 28, 28)))
    cheap, costly = [], []
    run_sidecar(tmp_path / "in.npy", tmp_path / "a.npz", cheap.append)
    wide = {"encoding": "rotational", "kernel_size": 4}
    run_sidecar(tmp_path / "in.npy", tmp_path / "b.npz", costly.append, **wide)
    assert len(cheap) == 1 < 10 < len(costly)


def test_images_that_have_become_readable_join_a_resumed_job(tmp_path, monkeypatch):
    folder, out = write_folder(tmp_path / "in", IMAGES[:4], "aaaa"), tmp_path / "out.npz"
    deep = np.repeat(IMAGES[1][..., None], 3, axis=2) * np.uint16(257)
    (folder / "a/001.png").write_bytes(pytest.importorskip("imagecodecs").png_encode(deep))
    with monkeypatch.context() as without_codecs:
        without_codecs.setitem(sys.modules, "imagecodecs", None)
        interrupt(folder, out, 1, chunk_images=3)
    progress, output = run_sidecar(folder, out, chunk_images=3)
    assert progress.images == 4 and not progress.skipped
    np.testing.assert_array_equal(output["features"], EXPECTED[:4])


def test_a_chunk_is_never_larger_than_a_part_that_can_be_opened(source, tmp_path, monkeypatch):
    for module in (container, job):
        monkeypatch.setattr(module, "MAX_FILE_BYTES", EXPECTED[:10].nbytes)
    _, output = run_sidecar(source, tmp_path / "out.npz", chunk_images=24)
    np.testing.assert_array_equal(output["features"], EXPECTED)
