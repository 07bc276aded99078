"""Has native threads allocate while Python threads wait for them, or for something else."""

import ctypes
import os
import sys
import threading
import time

MIB = 1 << 20
native = ctypes.CDLL(sys.argv[1])


def start_idle(target, system_calls):
    """Returns once the thread is in one of these system calls."""
    thread = threading.Thread(target=target, daemon=True)
    thread.start()
    while True:
        with open(f"/proc/self/task/{thread.native_id}/syscall") as file:
            if file.read().split()[0] in system_calls:
                return
        time.sleep(0.01)


def wait_until_in(thread, function):
    while sys._current_frames()[thread.ident].f_code.co_name != function:
        time.sleep(0.01)


def together(size):
    native.delegate_together(size)  # one place


def first(size):
    native.delegate_together(size)


def second(size):
    native.delegate_together(size)


native.delegate(3 * MIB)  # alone

start_idle(lambda: time.sleep(3600), {"23", "230", "270"})
start_idle(lambda: os.read(os.pipe()[0], 1), {"0"})
waiter = threading.Thread(target=threading.Event().wait, daemon=True)
waiter.start()
wait_until_in(waiter, "wait")
native.delegate(5 * MIB)  # among idle threads


def once_main_waits(function, size, go, done):
    go.wait()
    wait_until_in(threading.main_thread(), "wait")
    function(size)
    done.wait()


for size, functions in [(7, [together, together]), (11, [first, second])]:
    go, done = threading.Event(), threading.Barrier(3)
    for function in functions:
        threading.Thread(target=once_main_waits, args=(function, size * MIB, go, done)).start()
    go.set()
    done.wait()
os._exit(0)
