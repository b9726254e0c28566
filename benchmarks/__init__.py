"""Speed, as ratios to a peer in the same run. Run one with `python -m benchmarks.NAME`."""
