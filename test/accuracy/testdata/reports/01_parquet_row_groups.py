"""A wide table is streamed to one Parquet file in tiny row groups.

The native writer keeps the metadata of every column of every row group until it writes the
footer. The cure is to close the file regularly and start another.

https://github.com/apache/arrow/issues/11043
"""

import sys
import tempfile
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FIXED = "--fixed" in sys.argv
rng = np.random.default_rng(0)
schema = pa.schema([(f"feature_{index}", pa.float32()) for index in range(300)])

with tempfile.TemporaryDirectory() as folder:
    writer = pq.ParquetWriter(f"{folder}/part-0.parquet", schema)
    for step in range(1, 151):
        columns = rng.random((len(schema), 32), dtype=np.float32)
        table = pa.Table.from_arrays(list(columns), schema=schema)
        writer.write_table(table, row_group_size=8)  # culprit
        if FIXED and step % 3 == 0:
            writer.close()
            writer = pq.ParquetWriter(f"{folder}/part-{step}.parquet", schema)
        time.sleep(0.08)
    writer.close()
