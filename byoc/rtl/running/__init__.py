"""A design while it runs: the harness's interface, a driver's steps, and the device."""
