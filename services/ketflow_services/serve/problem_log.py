"""Logs each finding of the self-check when it appears, and each problem again when it clears."""

import logging

from ketflow_services.logs import fields
from ketflow_services.selfcheck.findings import Finding

log = logging.getLogger(__name__)


class ProblemLog:
    def __init__(self) -> None:
        self._logged: dict[tuple[str, str], Finding] = {}

    def update(self, findings: list[Finding]) -> None:
        current = {(each.kind, each.subject): each for each in findings}
        for key, each in self._logged.items():
            if key not in current and each.is_problem:
                log.info("cleared: %s", each.title, extra=fields(problem=each.kind))
        for key, each in current.items():
            if key not in self._logged and each.is_problem:
                log.warning("%s", each, extra=fields(problem=each.kind))
            elif key not in self._logged:
                log.info("%s", each, extra=fields(note=each.kind))
        self._logged = current
