"""Rewriting a PyTorch file's pickle in protocol 2, the only one that its safe loader reads.

This moves instructions, and runs none. The safe loader still decides what may be built.
"""

import io
import pickle
import pickletools
import struct
import zipfile
from itertools import pairwise
from typing import BinaryIO

LONGEST_TEXT = 500  # longer than any key. Each mention is written out, which could fill the memory
TEXTS = {"SHORT_BINUNICODE", "BINUNICODE"}
BYTES = {"SHORT_BINBYTES", "BINBYTES", "BYTEARRAY8"}  # a tensor's numbers lie outside the pickle


def in_protocol_2(file: BinaryIO) -> BinaryIO:
    """The file itself if it needs no rewriting, or else a copy in memory."""
    with zipfile.ZipFile(file) as archive:
        pickles = {n: archive.read(n) for n in archive.namelist() if n.endswith("/data.pkl")}
        if all(data.startswith(pickle.PROTO + b"\2") for data in pickles.values()):
            result = file
        else:
            with zipfile.ZipFile(result := io.BytesIO(), "w") as copy:
                for name in archive.namelist():
                    data = _rewritten(pickles[name]) if name in pickles else archive.read(name)
                    copy.writestr(name, data)
    result.seek(0)
    return result


def _rewritten(data: bytes) -> bytes:
    """Protocol 4 names a class by two texts on the stack, so texts stay apart until the end."""
    pieces: list[bytes | str] = [pickle.PROTO + b"\2"]
    memo: list[bytes | str] = []  # what to write in order to fetch each remembered value
    for (opcode, argument, start), (_, _, end) in pairwise(pickletools.genops(data)):
        if opcode.name in TEXTS:
            pieces.append(str(argument)[:LONGEST_TEXT])
        elif opcode.name in BYTES:
            pieces.append("")
        elif opcode.name == "STACK_GLOBAL":
            module, name = map(str, pieces[-2:])
            pieces[-2:] = [pickle.GLOBAL + f"{module}\n{name}\n".encode()]
        elif opcode.name == "MEMOIZE" and isinstance(pieces[-1], str):
            memo.append(pieces[-1])
        elif opcode.name == "MEMOIZE":
            pieces.append(pickle.LONG_BINPUT + struct.pack("<I", len(memo)))
            memo.append(pickle.LONG_BINGET + struct.pack("<I", len(memo)))
        elif opcode.name in ("BINGET", "LONG_BINGET") and memo:
            pieces.append(memo[int(str(argument))])
        elif opcode.name not in ("PROTO", "FRAME"):
            pieces.append(data[start:end])
    return b"".join(_instruction(piece) for piece in pieces) + pickle.STOP


def _instruction(piece: bytes | str) -> bytes:
    if isinstance(piece, bytes):
        return piece
    text = piece.encode()
    return pickle.BINUNICODE + struct.pack("<I", len(text)) + text
