"""Errors that a user can mend. Each message names the cause and the mend."""


class InputError(ValueError):
    """A file, column, value or option is wrong."""


class FitError(RuntimeError):
    """A fit cannot finish with these settings. The served version is untouched."""
