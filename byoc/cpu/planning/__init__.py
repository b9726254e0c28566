"""Planning a region: which nodes fuse, which schedule each takes, and where its buffers lie."""
