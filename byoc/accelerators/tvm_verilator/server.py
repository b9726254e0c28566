"""The program that loads a library and calls its functions. It imports little, so that it starts quickly.

Each request on standard input is a function's name and its arguments, where bytes stand for a pointer
to them. The answer is the last of those buffers after the call or, if there is none, the int returned.
"""

import ctypes
import os
import pickle
import sys
import threading
import time

REQUIRED = ("VerilatorAlloc", "VerilatorDealloc", "VerilatorReset", "VerilatorRead")
KERNELS = ("verilator_add", "verilator_bias_add")
MOST_LANES = 4096


def _exit_when_orphaned(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _call(library: ctypes.CDLL, name: str, device: ctypes.c_void_p, given: list[bytes | int]) -> object:
    # A library may touch a whole vector of lanes at the end of a buffer.
    buffers = {
        at: ctypes.create_string_buffer(each, len(each) + 4 * MOST_LANES)
        for at, each in enumerate(given)
        if isinstance(each, bytes)
    }
    returned = getattr(library, name)(device, *(buffers.get(at, each) for at, each in enumerate(given)))
    return buffers[max(buffers)].raw[: -4 * MOST_LANES] if buffers else returned


def _serve(path: str) -> None:
    # The library may print and read, so the two pipes move out of its way.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    threading.Thread(target=_exit_when_orphaned, args=[os.getppid()], daemon=True).start()
    c_library = ctypes.CDLL(None)
    unbuffered = 2  # _IONBF: what the library prints before it crashes is the best clue to why
    if sys.platform == "linux":
        c_library.setvbuf(ctypes.c_void_p.in_dll(c_library, "stdout"), None, unbuffered, 0)

    def answer(value: object) -> None:
        pickle.dump(value, answers)
        answers.flush()

    try:
        library = ctypes.CDLL(path)
    except OSError as error:
        answer(str(error))
        return
    answer([name for name in (*REQUIRED, *KERNELS) if hasattr(library, name)])

    # One device serves all layers. TVM's library keeps its time in a global, and Verilator aborts
    # if a second device is made once that has left 0.
    device = ctypes.c_void_p()
    while requests.peek():
        name, *given = pickle.load(requests)
        if name == "VerilatorAlloc":
            library.VerilatorAlloc.restype = ctypes.c_void_p
            device.value = library.VerilatorAlloc()
            answer(None)
        else:
            answer(_call(library, name, device, given))
    if device:
        library.VerilatorDealloc(device)


if __name__ == "__main__":
    _serve(sys.argv[1])
