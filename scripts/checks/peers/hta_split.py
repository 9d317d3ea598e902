"""Prints, as JSON, how Holistic Trace Analysis splits each rank's time in a folder of traces."""

import importlib
import json
import sys
import time


def main() -> None:
    analysis = importlib.import_module("hta.trace_analysis")
    start = time.perf_counter()
    traces = analysis.TraceAnalysis(trace_dir=sys.argv[1], include_last_profiler_step=True)
    ranks = traces.get_temporal_breakdown(visualize=False).to_dict("records")
    print(json.dumps({"seconds": time.perf_counter() - start, "ranks": ranks}))


if __name__ == "__main__":
    main()
