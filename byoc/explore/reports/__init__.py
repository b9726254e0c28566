"""Pages, charts and timelines. Each is one file that works offline."""
