"""The memory that Python and the native driver both read, as offsets."""

from enum import IntEnum

# The driver reads addresses out of a tuple of arrays, where PyTuple_GET_ITEM and PyArray_DATA do.
# Asking each array from Python makes a one-node call 2.4 times as slow. A test holds both offsets to
# the running CPython and NumPy.
TUPLE_ITEMS, ARRAY_DATA = tuple.__basicsize__, object.__basicsize__

# The driver's tables, as indices of 64-bit words.
Plan = IntEnum("Plan", "ROWS FIRST STOP CONSTANTS ARRAYS POOL", start=0)
StepRow = IntEnum("StepRow", "FUNCTION ARGUMENTS TASKS PARTS SCRATCH_OFFSET SCRATCH_BYTES", start=0)


class Pool(IntEnum):
    """The workers' inboxes follow it."""

    WORKERS, STARTED, TAKEN, JOBS = range(4)
    END = 16


class Inbox(IntEnum):
    # What passes between the caller and one worker at each step has a cache line to itself.
    STATE, ROW, FRAME, STATUS, SLEEPING, POOL, PART, THREAD = range(8)
    MUTEX, CONDITION, END = 16, 32, 48
