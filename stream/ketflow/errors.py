"""Errors whose message is written for the user, who needs no traceback."""


class KetflowError(Exception):
    """Base of every error that ketflow raises on purpose."""


class InputError(KetflowError, ValueError):
    """A row, label, image or setting that cannot be used."""


class FormatError(KetflowError, ValueError):
    """A saved file or snapshot that cannot be opened."""


class BackendError(KetflowError, RuntimeError):
    """A circuit job that failed, timed out or would overspend its budget."""


class BudgetError(BackendError):
    """Work that the budget cannot cover, and that was therefore not sent."""
