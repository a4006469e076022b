"""./run bench [PART...]: the named benchmarks, or all that need no second checkout."""

import sys
import warnings

from . import (
    als,
    cluster,
    experiments,
    gate,
    library,
    operation,
    papers,
    pipeline,
    published,
    quality,
    release,
    shelves,
    svd,
    visitor,
)

DEFAULT_PARTS = {
    name: part
    for module in (
        svd,
        als,
        papers,
        quality,
        published,
        shelves,
        pipeline,
        library,
        visitor,
        cluster,
        operation,
        gate,
        experiments,
    )
    for name, part in module.PARTS.items()
}
PARTS = DEFAULT_PARTS | release.PARTS

if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="implicit|cmfrec")
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"Unknown: {', '.join(unknown)}. The parts are: {', '.join(PARTS)}")
    for name in sys.argv[1:] or DEFAULT_PARTS:
        PARTS[name]()
