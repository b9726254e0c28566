"""What the counters mean: causes, comparisons, sentences and tables. Nothing here draws or writes."""
