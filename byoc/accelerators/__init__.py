"""The built-in targets, written on the public back-end API alone."""
