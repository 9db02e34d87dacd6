"""Logs what becomes of labels that cannot be used, once a minute at most."""

import logging
import time
from collections import Counter

from ketflow_services.classifier.left_out import losses, one_class
from ketflow_services.classifier.pipeline import Pipeline
from ketflow_services.classifier.results import Counts

log = logging.getLogger(__name__)

_QUIET_SECONDS = 60


class LabelLog:
    def __init__(self) -> None:
        self._counts: Counts = Counter()
        self._quiet_until = 0.0

    def add(self, pipeline: Pipeline, counts: Counts) -> None:
        """Take a committed batch's counts. A line covers all of them since the last."""
        self._counts.update(counts)
        if not self._counts or time.monotonic() < self._quiet_until:
            return
        counts, self._counts = self._counts, Counter()
        lines = list(losses(pipeline.join, counts))
        if counts["truth", "learned"] and pipeline.scores.has_one_class:
            lines.append(one_class(pipeline.scores.first_classes[0]))
        for line in lines:
            log.warning("%s", line)
            self._quiet_until = time.monotonic() + _QUIET_SECONDS
