"""Takes 32 MiB under names that would be markup, separators or commands if anyone obeyed them."""

import types

NAME = '</script><img src=x onerror="window.obeyed=1">\'&amp;;\n\x1b[31m\x9b\uffff]]>--> 7'


def take():
    return b"x" * (32 << 20)  # </script><b id="obeyed">


with open("/proc/self/comm", "wb") as comm:
    comm.write(b'# <i>;\n\x1b[2J\xff"')
held = types.FunctionType(take.__code__.replace(co_name=NAME, co_qualname=NAME), {})()
