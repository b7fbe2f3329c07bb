"""Gate NumPy slices from a Python console, through ctypes.

python examples/console.py target/release/libautomap_gate.so src/command/demo/head-96.npy
"""

import sys
from ctypes import CDLL, POINTER, Structure, byref, c_char_p, c_double, c_size_t, c_uint32, c_void_p, sizeof
from ctypes import create_string_buffer as text_buffer

import numpy as np
from numpy.ctypeslib import ndpointer


class Verdict(Structure):
    """The first fields of AutomapVerdict. The library fills in only as many as `size` covers."""

    _fields_ = (
        ("size", c_size_t),
        ("path", c_uint32),
        ("flags", c_uint32),
        ("reason", c_char_p),
        ("lipschitz", c_double),
    )


def main(library_path: str, scan_path: str) -> None:
    library = CDLL(library_path)
    samples, pixels = (ndpointer(kind, flags="C_CONTIGUOUS") for kind in (np.complex64, np.float32))
    library.automap_open.argtypes = (POINTER(c_void_p), c_char_p, c_size_t, c_size_t, c_void_p, c_char_p, c_size_t)
    library.automap_reconstruct.argtypes = (c_void_p, samples, c_size_t, pixels, c_size_t, c_void_p, POINTER(Verdict))
    library.automap_status_message.restype = c_char_p

    scan = np.ascontiguousarray(np.load(scan_path), np.complex64)
    images = np.empty(scan.shape, np.float32)
    engine, cause = c_void_p(), text_buffer(256)
    if library.automap_open(byref(engine), None, *scan.shape[1:], None, cause, len(cause)):
        sys.exit(cause.value.decode())

    for kspace, image in zip(scan, images, strict=True):
        verdict = Verdict(size=sizeof(Verdict))
        if status := library.automap_reconstruct(engine, kspace, kspace.size, image, image.size, None, verdict):
            print(f"no image: {library.automap_status_message(status).decode()}")
        elif verdict.reason:
            print(f"ifft: {verdict.reason.decode()}, flags {verdict.flags}")
        else:
            print(f"network: lipschitz {verdict.lipschitz:.3f}, flags {verdict.flags}")
    library.automap_close(engine)


if __name__ == "__main__":
    main(*sys.argv[1:])
