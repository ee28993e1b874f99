"""A Parquet dataset is read one batch at a time.

The native reader pre-buffers the byte ranges of the file and keeps those it has already
decoded, so memory follows the amount read. The cure is to turn pre_buffer off.

https://github.com/apache/arrow/issues/39808
"""

import sys
import tempfile
import time

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

FIXED = "--fixed" in sys.argv
ROWS = 250_000


def make_file(path):
    table = pa.table({"score": np.random.default_rng(0).random(ROWS)})
    with pq.ParquetWriter(path, table.schema, compression="none", use_dictionary=False) as writer:
        for _ in range(120):
            writer.write_table(table)


with tempfile.TemporaryDirectory() as folder:
    make_file(f"{folder}/scores.parquet")
    batches = ds.dataset(folder).to_batches(  # culprit
        batch_size=ROWS,
        batch_readahead=0,
        fragment_readahead=0,
        use_threads=False,
        fragment_scan_options=ds.ParquetFragmentScanOptions(pre_buffer=not FIXED),
    )
    total = 0.0
    for batch in batches:  # culprit
        total += batch["score"].to_numpy().sum()
        time.sleep(0.12)
print("total", total)
