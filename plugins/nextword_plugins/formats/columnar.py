"""Apache Parquet and Apache Arrow, read by pyarrow a few records at a time."""

from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from nextword import UserError
from nextword.data.formats import Numbered, RecordFormat
from nextword.data.text import open_text

if TYPE_CHECKING:
    from pyarrow import RecordBatch

ROWS = 256  # that become Python objects at a time
ARROW_FILE = b"ARROW1"  # begins the random-access form; the other is a stream


class Columnar(RecordFormat):
    @abstractmethod
    def batches(self, path: Path, fields: list[str] | None) -> Iterator["RecordBatch"]: ...

    def records(self, path: Path, encoding: str | None, option: str, fields: list[str] | None) -> Iterator[Numbered]:
        from pyarrow import ArrowException

        try:
            yield from enumerate((row for batch in self.batches(path, fields) for row in batch.to_pylist()), 1)
        except (ArrowException, OSError, UnicodeDecodeError) as error:
            with open_text(path):  # which tells a Git LFS pointer
                raise UserError(f"{path} is not a readable {type(self).__name__} file: {error}") from None


class Parquet(Columnar):
    """Parquet files, as most corpora on the Hugging Face Hub are stored."""

    suffixes = (".parquet",)

    def batches(self, path: Path, fields: list[str] | None) -> Iterator["RecordBatch"]:
        from pyarrow import parquet

        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:  # not a whole row group at once
            yield from file.iter_batches(ROWS, columns=fields, use_threads=False)


class Arrow(Columnar):
    """Arrow's streams, as the datasets library writes them, and its files, which are also called Feather."""

    suffixes = (".arrow", ".arrows", ".feather")

    def batches(self, path: Path, fields: list[str] | None) -> Iterator["RecordBatch"]:
        from pyarrow import OSFile, ipc

        with OSFile(str(path)) as file:
            is_stream = file.read(len(ARROW_FILE)) != ARROW_FILE
            file.seek(0)
            reader = ipc.open_stream(file) if is_stream else ipc.open_file(file)
            for batch in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
                for start in range(0, len(batch), ROWS):
                    yield batch.select(fields or batch.column_names).slice(start, ROWS)
