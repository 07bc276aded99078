"""Has memory taken for it by the standard library, by a package and by generated code."""

import dataclasses
import os
import secrets

import installed

MIB = 1 << 20


@dataclasses.dataclass
class Record:
    block: bytearray = dataclasses.field(default_factory=installed.three_mebibytes)


held = [installed.generated(2 * MIB)]  # package
held.append(Record())  # dataclass
held.append(secrets.token_bytes(4 * MIB))  # standard library
exec("held.append(bytearray(5 * MIB))")
os._exit(0)
