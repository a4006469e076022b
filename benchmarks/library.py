"""The Python API, from DataFrames to a DataFrame of lists. Each model has a process, so that its memory is its own."""

import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from recmill.core import Dataset
from recmill.core.api.fitted_model import with_public_methods
from recmill.core.models.registry import parse_model

from . import script, warehouse
from .pipeline import with_ratios
from .timing import measured, show


def library(size: str) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        items, batches = warehouse.tables(size)
        items.to_parquet(Path(folder, "items"))
        pq.write_table(pa.concat_tables(batches), Path(folder, "events"))
        for name, model in ({"script": None} | warehouse.MODELS[size]).items():
            _, memory, output = measured([sys.executable, "-m", __name__, folder, json.dumps(model)])
            stages = json.loads(output)
            rows.append({"what": name, "s": sum(stages.values()), "GB": memory} | stages)
    show(f"The Python API: {size}", with_ratios(rows))


def _stages(folder: str, settings: dict | None) -> dict[str, float]:
    events, items = (pd.read_parquet(Path(folder, name)) for name in ("events", "items"))
    seconds = {}

    def timed(stage: str, work: partial) -> object:
        start = time.perf_counter()
        result = work()
        seconds[stage] = time.perf_counter() - start
        return result

    if settings is None:
        timed("recommend", partial(script.recommend, events))
    else:
        read = partial(Dataset.from_frames, events, time="at", items=items, item_features=warehouse.FEATURES)
        data = timed("from_frames", read)
        model = timed("fit", partial(parse_model(settings, "model").fit, data))
        timed("recommend", partial(with_public_methods(model).recommend, 10))
    return seconds


PARTS = {f"library-{size}": partial(library, size) for size in warehouse.SIZES}

if __name__ == "__main__":
    print(json.dumps(_stages(sys.argv[1], json.loads(sys.argv[2]))))
