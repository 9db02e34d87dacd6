"""Puts one job together from its settings, and runs it."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from ketflow.arrays import Floats
from ketflow.backends.base import Backend
from ketflow.backends.rehearsal import Rehearsal, check_plan
from ketflow.data.columns import MAX_FEATURES
from ketflow.errors import InputError
from ketflow.quanvolution.extractor import Extractor
from ketflow.quanvolution.memo import identity_of
from ketflow.quanvolution.pooling import DEFAULT_GRID
from ketflow_services.quanvolution.configure import open_bank, open_images
from ketflow_services.quanvolution.file_sink import FileSink
from ketflow_services.quanvolution.job import JobProgress, NoOutput, Sink, chunk_size, run_job
from ketflow_services.quanvolution.sheet import SHEET_IMAGES, write_sheet
from ketflow_services.quanvolution.task import Task
from ketflow_services.quanvolution.workers import (
    DaskWorkers,
    OneWorker,
    ThreadWorkers,
    Workers,
    usable_cores,
)
from ketflow_services.settings import Settings

if TYPE_CHECKING:
    from ketflow_services.quanvolution.topic_sink import TopicSink

KAFKA = Path("kafka")

_MEMO_SAVE_SECONDS = 10


class Sidecar:
    """The constructor checks the settings and the input, before any work starts.

    With no `out`, it can only rehearse.
    """

    def __init__(
        self, images: Path, out: Path | None, settings: Settings, force: bool = False
    ) -> None:
        self._out, self._settings, self._force = out, settings, force
        _check_paths(images, out, settings)
        if settings.memo and not settings.memo_mb:
            raise InputError("--memo needs a --memo-mb above 0")
        makes_rows = out is not None and (out == KAFKA or out.suffix.lower() == ".parquet")
        bank = open_bank(settings)
        if makes_rows and bank.spec.pool is None:
            bank = bank.with_spec(replace(bank.spec, pool=DEFAULT_GRID))
        beside = (out, settings.sheet, settings.memo, settings.bank, settings.save_bank)
        paths = [Path(path) for path in (*beside, *settings.circuit) if path]
        self.source, preparation = open_images(images, settings, bank.spec, paths)
        memo_mb = settings.memo_mb or None
        task = Task(bank, preparation, settings.backend, memo_mb, settings.job_timeout)
        self._extractor = task.extractor(settings.budget)
        self._needs_one_worker = settings.memo is not None or self.backend.budget is not None
        if self._needs_one_worker and (settings.scheduler or (settings.workers or 1) > 1):
            raise InputError("--memo and a budget need one worker: drop --workers and --scheduler")
        # A device takes shots even if none were asked for, and the fingerprint must show them.
        self.task = replace(task, bank=self._extractor.bank)
        if (count := math.prod(self.task.shape)) > MAX_FEATURES and makes_rows:
            raise InputError(
                f"{count:,} features a row are more than the classifier's limit of "
                f"{MAX_FEATURES:,}; lower --pool or --filters"
            )
        # A saved bank, circuits or a choice of `every_pixel` leave no doubt about the filters.
        self._is_bank_settled = bool(
            settings.bank or settings.circuit or "every_pixel" in settings.given
        )
        if settings.memo and settings.memo.exists():
            found = identity_of(settings.memo)
            self._settle_bank(lambda task: self._extractor.memo_identity(task.bank) == found)

    @property
    def backend(self) -> Backend:
        return self._extractor.backend

    def rehearse(self, rehearsal: Rehearsal, sink: Sink | None = None) -> JobProgress:
        """Do what `run` would, less what `sink` has finished, and write nothing."""
        extractor = Extractor(self.task.bank, rehearsal, self.task.memo_mb)
        self._load_memo(extractor)
        if self._settings.sheet:
            self._sheet(extractor)
        worker, output = OneWorker(self.task, extractor), NoOutput(sink)
        return run_job(self.source, *self._chunks, worker, output, lambda _: None)

    def run(self, report: Callable[[JobProgress], None]) -> JobProgress:
        settings, (order, size) = self._settings, self._chunks
        saved_at = time.monotonic()

        def save_memo() -> None:
            """Entries may have cost money, so this runs during the job and after a failure too."""
            nonlocal saved_at
            if self._extractor.memo is not None and settings.memo:
                self._extractor.memo.save(settings.memo)
            saved_at = time.monotonic()

        def after_chunk(step: JobProgress) -> None:
            if time.monotonic() - saved_at > _MEMO_SAVE_SECONDS:
                save_memo()
            report(step)

        with ExitStack() as stack:
            sink = stack.enter_context(closing(self._sink(order[:size])))
            self._settle_bank(sink.has_work_of)
            sink.begin(self.task, self._force)
            check_plan(self.backend, partial(self.rehearse, sink=sink), "the job", trains=False)
            self._load_memo(self._extractor)
            save_memo()  # A path that cannot be written fails before anything is spent.
            stack.callback(save_memo)
            workers = stack.enter_context(closing(self._workers()))
            if settings.save_bank:
                self.task.bank.save(settings.save_bank)
            if settings.sheet and (sheet := self._sheet(self._extractor))[0]:
                write_sheet(settings.sheet, *sheet)
            return run_job(self.source, order, size, workers, sink, after_chunk)

    @cached_property
    def _chunks(self) -> tuple[list[int], int]:
        """The order of the images, and how many make a chunk."""
        settings = self._settings
        order = self.source.order(settings.seed if settings.shuffle else None)
        return order, chunk_size(self.task, self.source, settings.chunk_images)

    def _load_memo(self, extractor: Extractor) -> None:
        path = self._settings.memo
        if extractor.memo is not None and path and path.exists():
            extractor.memo.load(path)

    def _settle_bank(self, has_work_of: Callable[[Task], bool]) -> None:
        if self._is_bank_settled:
            return
        self._is_bank_settled, task = True, self.task
        bank = task.bank.for_resuming(lambda each: has_work_of(replace(task, bank=each)))
        if bank is not task.bank:
            self.task = replace(task, bank=bank)
            self._extractor = self.task.extractor(self._settings.budget)

    def _workers(self) -> Workers:
        settings = self._settings
        if settings.scheduler:
            return DaskWorkers(self.task, settings.scheduler)
        # On other backends circuits are the cost, and with one memo table no patch runs twice.
        alone = self._needs_one_worker or settings.backend != "native"
        count = settings.workers or (1 if alone else usable_cores())
        if count == 1:
            return OneWorker(self.task, self._extractor)
        return ThreadWorkers(self.task, count)

    def _sink(self, first_chunk: list[int]) -> "FileSink | TopicSink":
        settings = self._settings
        assert self._out
        if self._out != KAFKA:
            items, columns = list(map(self.source.read, first_chunk)), (settings.id, settings.label)
            return FileSink(self._out, items, columns)
        from ketflow_services.quanvolution.topic_sink import TopicSink

        return TopicSink(settings, self.source.name)

    def _sheet(self, extractor: Extractor) -> tuple[list[str], Floats, Floats]:
        """Images spread evenly over the source, so that a sorted one shows all its classes."""
        spread = range(0, len(self.source), math.ceil(len(self.source) / SHEET_IMAGES))
        kept, images, _ = self.task.preparation.prepare(map(self.source.read, spread))
        maps = extractor.transform(images, pooled=False, scaled=True)
        return [item.id for item in kept], images, maps


def _check_paths(images: Path, out: Path | None, settings: Settings) -> None:
    """No file that the job writes may replace its images, or another of those files."""
    taken = {Path(path).resolve(): "a circuit" for path in settings.circuit}
    taken[images.resolve()] = "the input"
    written = {
        "--out": None if out == KAFKA else out,
        "--sheet": settings.sheet,
        "--memo": settings.memo,
        "--save-bank": settings.save_bank,
    }
    for flag, path in written.items():
        if path and (owner := taken.setdefault(path.resolve(), flag)) != flag:
            raise InputError(f"{path} is {owner}; {flag} needs another name")
    if settings.sheet and settings.sheet.suffix.lower() != ".png":
        raise InputError(f"--sheet must end in .png; got {settings.sheet}")
