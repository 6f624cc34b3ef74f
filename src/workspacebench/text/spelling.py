"""Vocabulary spellings (`Ġiron`, `âĢĻs`, `▁the`) as the text that they stand for."""

import unicodedata
from functools import lru_cache

import regex

# Byte-level BPE writes a printable Latin-1 byte as itself, and each other byte as a character
# from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_SHIFTED = [byte for byte in range(256) if byte not in _PRINTABLE]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {" ": 0x20}
_BYTE_OF |= {chr(0x100 + index): byte for index, byte in enumerate(_SHIFTED)}
_FALLBACK_BYTE = regex.compile(r"<0x([0-7][0-9A-F])>")


@lru_cache(maxsize=1 << 18)
def readable(token: str) -> str:
    """Text that is already decoded, such as "café", is not valid as bytes and stays as it is."""
    if byte := _FALLBACK_BYTE.fullmatch(token):
        return chr(int(byte[1], 16))
    if token.isascii():
        return token
    if all(char in _BYTE_OF for char in token):
        raw = bytes(_BYTE_OF[char] for char in token)
        try:
            text = raw.decode()
        except UnicodeError:
            # Part of a character. Only the space marker shows that this was a raw spelling.
            return raw.decode(errors="replace") if token.startswith("Ġ") else token
        # Polish "ć" and Czech "č" would decode to control codes.
        if not any(unicodedata.category(char) == "Cc" and char not in "\n\t" for char in text):
            return text
    return token.replace("▁", " ")
