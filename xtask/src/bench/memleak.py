"""Runs bcc's memleak with one report, made on a line of input instead of by a timer.

memleak also wants mmap and munmap from the allocator's library. jemalloc has neither, so those
probes go to libc. Its BPF programs are left as they are.
"""

import importlib
import runpy
import sys
import time
from typing import Any, Callable


def wait_for_input(_seconds: object) -> None:
    print("attached", flush=True)
    sys.stdin.readline()


def with_mappings_from_libc(attach: Callable[..., None]) -> Callable[..., None]:
    def redirected(self: object, name: str, sym: str, **options: Any) -> None:
        attach(self, name="c" if sym in ("mmap", "munmap") else name, sym=sym, **options)

    return redirected


bpf = importlib.import_module("bcc").BPF
bpf.attach_uprobe = with_mappings_from_libc(bpf.attach_uprobe)
bpf.attach_uretprobe = with_mappings_from_libc(bpf.attach_uretprobe)
time.sleep = wait_for_input
runpy.run_path("/usr/sbin/memleak-bpfcc")
