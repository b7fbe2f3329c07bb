from typing import Any

import numpy as np
from numpy.typing import NDArray

class Engine:
    def __init__(self, options: dict[str, object], field_map: str | NDArray[np.float32] | None) -> None: ...
    @property
    def model_hash(self) -> str: ...
    def reconstruct(
        self, kspace: str | NDArray[np.complex64], scan: dict[str, object]
    ) -> tuple[NDArray[Any], NDArray[np.float32] | None, NDArray[np.float32] | None, bytes, list[str]]: ...
