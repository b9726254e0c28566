// Written as other people write them.
+incdir+"common files"
+define+OFFSET=8'd3+LOUD
-y lib
src/theirs.sv
-f src/more.f  # the package comes too late
