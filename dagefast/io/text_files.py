"""A text file's lines. xopen unpacks the file, and chardet finds its encoding."""

import io
import os
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from dagefast.exceptions import InputError
from dagefast.io import limits

# Among all that chardet knows, it would take a short Western text for Baltic or Turkish.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "cp1251", "koi8-r", "cp1253", "cp1255", "cp1256", "cp874"),
    *("cp932", "euc_jis_2004", "cp949", "gb18030", "big5hkscs"),
)
# Below these, it may take a few Western words for another script, or for Central European ones.
_MIN_CONFIDENCE, _MIN_CONFIDENCE_OF_1250 = 0.01, 0.04
# The numbers and plain words of a table would outweigh the few cells that show its encoding.
_CELL = re.compile(rb"[^\r\n,;\t\"]+")
# xopen takes these three letters for bzip2, even without a block or an end of stream after them.
_LOOKS_LIKE_BZIP2 = re.compile(rb"BZh(?!\d(1AY&SY|\x17rE8P\x90))")


class TextFile:
    """A file of text, packed or not, in the given encoding or else in the detected one."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path, self.encoding = path, encoding or "utf-8"
        try:
            "a".encode(self.encoding)
        except (LookupError, UnicodeError):
            raise InputError(f"--encoding knows no {encoding!r}: try utf-8 or cp1252") from None
        sample, self.has_quotes = scan(path)
        if sample and not encoding:
            import chardet  # slow to start, and plain ASCII has no use for it

            if b"\0" not in sample:
                sample = b"\n".join(
                    c for c in dict.fromkeys(_CELL.findall(sample)) if not c.isascii()
                )
            found = chardet.detect(sample, max_bytes=len(sample), include_encodings=_ENCODINGS)
            name = found["encoding"] or self.encoding
            least = _MIN_CONFIDENCE_OF_1250 if "1250" in name else _MIN_CONFIDENCE
            self.encoding = name if found["confidence"] >= least else "Windows-1252"
        guess = (
            f"is not UTF-8, and is read as {self.encoding}; if letters look wrong, pass --encoding"
        )
        is_sure = encoding or self.encoding.lower().startswith(("utf", "ascii"))
        self.notes = [] if is_sure else [f"{path.name} {guess}"]

    @contextmanager
    def opened(self) -> Iterator[IO[str]]:
        """Open the text with its line endings as they are."""
        try:
            with (
                unpacked(self.path) as file,
                io.TextIOWrapper(file, self.encoding, newline="") as text,
            ):
                yield text
        except UnicodeError:
            name = self.encoding.replace("ascii", "utf-8")
            problem = f"is not {name} text: if it is a table, name its --encoding"
            raise InputError(f"{self.path} {problem}") from None

    def lines(self) -> Generator[str]:
        """Yield all lines, as `lines_of` does."""
        with self.opened() as text:
            yield from self.lines_of(text)

    def lines_of(self, text: IO[str]) -> Iterator[str]:
        """Yield the next lines with their endings, and without joined files' byte order marks."""
        subject, limit = f"a line of {self.path}", limits.MAX_LINE_CHARACTERS
        while (line := text.readline(limit + 1)) not in ("", "\x1a"):
            if "\0" in line:
                raise UnicodeError
            limits.check_length(subject, len(line), limit)
            yield line.lstrip("\ufeff")


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    """Open a file for reading bytes, whether it is plain or packed by gzip, bzip2, xz or zstd."""
    with os.fdopen(os.open(path, os.O_RDONLY), "rb") as raw:
        if _LOOKS_LIKE_BZIP2.match(raw.peek(10)):
            yield raw
            return
        from xopen import xopen  # which other formats do without

        # Given no name, it goes by the content: browsers unpack a download and keep its .gz.
        with xopen(raw, "rb", threads=0) as file:
            yield file


def scan(path: Path) -> tuple[bytes, bool]:
    """Refuse a damaged archive or a bomb. Return first blocks beyond ASCII, and if it quotes."""
    sample, size, has_quotes = b"", 0, False
    with limits.parsing(path, "is cut short or damaged"), unpacked(path) as file:
        while block := file.read(2**20):
            limits.check_unpacked(path, size := size + len(block), path.stat().st_size)
            has_quotes = has_quotes or b'"' in block
            if len(sample) <= 2**20 and (sample or not block.isascii() or b"\0" in block):
                sample += block  # two, as the first may end in the middle of its only accent
    return sample, has_quotes
