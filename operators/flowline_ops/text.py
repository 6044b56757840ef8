"""Text: the lines of a file, and overlapping chunks. For tokens, give a tokenizer to `map` with `batch_size=`."""

from __future__ import annotations

import codecs
import io
import os
import re
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from itertools import chain

from flowline import storage
from flowline_ops._arguments import check_count, is_whole
from flowline_ops._files import DamagedFileError, FileTooLargeError, Source, open_source, source_name
from flowline_ops._quick import QuickOperator

__all__ = ["chunks", "lines"]

_BLOCK_BYTES = 1 << 16
_UP_TO_LAST_SPACE = re.compile(r".*\s", re.DOTALL)
_BEFORE_A_WORD = re.compile(r"\s(?=\S)")


@dataclass(eq=False)
class lines(QuickOperator):
    r"""Read a text file of any length line by line, for `flat_map`: source → line.

    Lines end at \n, \r\n or \r, and come without that ending or a byte-order mark. Empty ones are kept.
    A line of more than `max_length` characters is refused.

    >>> list(lines()(b"one\r\n\r\ntwo\r\n"))
    ['one', '', 'two']
    """

    encoding: str = "utf-8"
    _: KW_ONLY
    max_length: int = 100_000_000

    def __post_init__(self) -> None:
        "".encode(self.encoding)  # refuses a name that is unknown, or is not of a text encoding
        check_count("max_length", self.max_length)

    def __call__(self, source: Source) -> Iterator[str]:
        return chain.from_iterable(self._blocks_of_lines(source))

    def _blocks_of_lines(self, source: Source) -> Iterator[list[str]]:
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(self.encoding)(), translate=True)
        unfinished: list[str] = []
        count = length = 0
        at_start = more = True
        with open_source(source, seekable=False) as file:
            read = getattr(file, "read1", file.read)  # Unlike `read`, it does not wait for a pipe to fill the block.
            while more:
                # No block is longer than the limit, so only a line that began in an earlier one can pass it.
                more = bool(data := read(min(_BLOCK_BYTES, self.max_length)))
                if at_start and (cause := storage.why_not_data(data[:1024])):
                    raise DamagedFileError(f"Cannot read {source_name(source)} as text. {cause}")
                try:
                    text = decoder.decode(data, final=not more)
                except UnicodeError as error:
                    raise self._undecodable(source, count, error) from None
                if at_start and text:
                    text, at_start = text.removeprefix("\ufeff"), False
                block = text.split("\n")
                length += len(block[0])
                if length > self.max_length:
                    raise FileTooLargeError(
                        f"Line {count + 1:,} of {source_name(source)} has more than {self.max_length:,} characters. "
                        "To read it, raise max_length=."
                    )
                unfinished.append(block[0])
                if len(block) > 1:
                    block[0] = "".join(unfinished)
                    unfinished = [block.pop()]
                    count, length = count + len(block), len(unfinished[0])
                    yield block
        if length:
            yield ["".join(unfinished)]

    def _undecodable(self, source: Source, count: int, error: UnicodeError) -> DamagedFileError:
        if isinstance(error, UnicodeDecodeError):
            count += error.object[: error.start].count(b"\n")
        return DamagedFileError(
            f"Cannot read line {count + 1:,} of {source_name(source)} as {self.encoding}. "
            "If the file is in another encoding, name it, as in encoding='cp1252' or encoding='utf-16'."
        )


@dataclass(eq=False)
class chunks(QuickOperator):
    """Cut a text into pieces of at most `size` characters, for `flat_map`: text → chunk, start.

    Each chunk is `text[start : start + len(chunk)]`, and shares up to `overlap` characters with the one before.
    Chunks start and end between words where they can. With `whole_words=False`, sizes and overlaps are exact.
    An empty text gives no chunks, and nor does `None`, which is a table's empty cell.

    >>> list(chunks(size=14, overlap=6)("the quick brown fox jumps"))
    [('the quick ', 0), ('quick brown ', 4), ('brown fox ', 10), ('fox jumps', 16)]
    >>> list(chunks(size=4, overlap=1, whole_words=False)("abcdefgh"))
    [('abcd', 0), ('defg', 3), ('gh', 6)]
    """

    size: int
    overlap: int = 0
    _: KW_ONLY
    whole_words: bool = True

    def __post_init__(self) -> None:
        check_count("size", self.size)
        if not (is_whole(self.overlap) and 0 <= self.overlap < self.size):
            raise ValueError(f"overlap is in characters, from 0 to less than {self.size}, not {self.overlap!r}.")

    def __call__(self, text: str | None) -> Iterator[tuple[str, int]]:
        if text is None:
            return iter(())
        if not isinstance(text, str):
            is_file = isinstance(text, bytes | os.PathLike) or hasattr(text, "read")
            hint = "To read a file, use text.lines." if is_file else 'Read a table\'s column with types={"name": str}.'
            raise TypeError(f"text.chunks takes a str, not {type(text).__name__}. {hint}")
        size, overlap = self.size, self.overlap
        if len(text) <= size:
            return iter([(text, 0)] if text else [])
        if self.whole_words:
            return _between_words(text, size, overlap)
        return ((text[start : start + size], start) for start in range(0, len(text) - overlap, size - overlap))


def _between_words(text: str, size: int, overlap: int) -> Iterator[tuple[str, int]]:
    up_to_last_space, next_word, last_start = _UP_TO_LAST_SPACE.match, _BEFORE_A_WORD.search, len(text) - size
    start = 0
    while start < last_start:
        # A chunk must be longer than the overlap, to bring something new and for the next to make headway.
        words = up_to_last_space(text, start + overlap, start + size)
        end = words.end() if words else start + size
        yield text[start:end], start
        space = next_word(text, end - overlap - 1, end + 1)
        start = space.end() if space else end - overlap
    yield text[start:], start
