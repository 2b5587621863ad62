"""Errors as users read them."""


def message(error: Exception) -> str:
    """An error's text on one line, without the quotes that a KeyError adds."""
    text = error.args[0] if isinstance(error, KeyError) and error.args else error
    return " ".join(str(text).split())
