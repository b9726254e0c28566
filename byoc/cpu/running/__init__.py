"""Running a compiled region: its cache entry, its loading, and the native driver with its threads."""
