"""Users' text on a terminal."""


def printable(text: object) -> str:
    r"""The text with its control characters spelled out, so that none can steer the terminal.

    >>> print(printable("città\x1b[2J"))
    città\x1b[2J
    """
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(text))
