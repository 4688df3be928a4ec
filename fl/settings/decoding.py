"""Turn the bytes of a user's file into text."""

from bs4 import UnicodeDammit


def decode(content: bytes) -> tuple[str, str]:
    """Return the text and the name of its encoding.

    A byte-order mark decides first, then UTF-8 is tried, then the Western code page of Windows.
    """
    if not content:
        return "", "utf-8"
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    return str(decoded.unicode_markup), str(decoded.original_encoding)
