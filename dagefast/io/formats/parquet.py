"""Parquet and Arrow's own files, whose columns keep their types."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dagefast.io import limits
from dagefast.io.options import FileOptions
from dagefast.io.table import CELLS_IN_BATCH, Batch, Table, as_batch
from dagefast.utils.system import require_memory

_TEXTS = pa.string(), pa.large_string(), pa.string_view(), pa.null()


def read(path: Path, options: FileOptions, expected: tuple[str, ...]) -> Table:
    """Open the file. Repeated texts stay in their dictionary until their size has been checked."""
    with limits.parsing(path, "is no Parquet file, or is cut short"):
        metadata = pq.read_metadata(path)
        schema = metadata.schema.to_arrow_schema()
        sizes = [metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups)]
        texts = [leaf.path for leaf in metadata.schema if leaf.physical_type == "BYTE_ARRAY"]
    n_cells = metadata.num_rows * len(schema)
    limits.check_unpacked(path, max(sum(sizes), n_cells), path.stat().st_size)
    require_memory(max(sizes, default=0), f"a row group of {path}")

    def batches() -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(path, read_dictionary=texts) as file:
            for group in range(len(sizes)):
                yield from file.iter_batches(1 + 8 * CELLS_IN_BATCH // len(schema), [group])

    return arrow_table(path, schema, batches())


def read_arrow(path: Path, options: FileOptions, expected: tuple[str, ...]) -> Table:
    """Open a Feather file, or a stream, as Hugging Face's data sets are saved in."""
    with limits.parsing(path, "is no Arrow file, or is cut short"):
        content = pa.memory_map(str(path)).read_buffer()
        if content[:6].to_pybytes() != b"ARROW1":
            return arrow_table(path, (stream := pa.ipc.open_stream(content)).schema, stream)
        file = pa.ipc.open_file(content)
        return arrow_table(path, file.schema, map(file.get_batch, range(file.num_record_batches)))


def arrow_table(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Table:
    """Return the batches as a table in the schema's types, without pandas' unnamed index."""
    names = schema.names
    kept = [i for i, name in enumerate(names) if not name.startswith("__index_level_")]
    types = [pa.large_string() if kind in _TEXTS else kind for kind in schema.types]

    def checked() -> Iterator[Batch]:
        size = 0
        with limits.parsing(path, "is damaged"):
            yield as_batch([pa.nulls(0, types[i]) for i in kept])  # for a file without rows
            for batch in batches:
                batch.validate(full=True)
                size += batch.num_rows + sum(map(_unpacked_size, batch.columns))
                limits.check_unpacked(path, size, path.stat().st_size)
                yield as_batch([batch.column(i).cast(types[i]) for i in kept])

    return Table(path, [names[i] for i in kept], checked())


def _unpacked_size(array: pa.Array) -> int:
    if isinstance(array, pa.DictionaryArray) and not pa.types.is_primitive(array.type.value_type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices), min_count=0).as_py()
    if isinstance(array, pa.StructArray):
        return sum(map(_unpacked_size, array.flatten()))
    return _unpacked_size(array.values) if hasattr(array, "values") else array.nbytes
