"""What stands behind the `read` tool: a pass of the subject, and then the reader."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from workspacebench.audit.cases import Planned, Scene
from workspacebench.audit.tools import Tools
from workspacebench.core.audits import Arm
from workspacebench.core.readouts import Readout
from workspacebench.readers.base import Opened
from workspacebench.readers.opening import read_cells
from workspacebench.subject.passes import Passes


class Reading:
    """One reader, at the layers where the benchmark scored it. Threads take turns at the model."""

    def __init__(self, passes: Passes, opened: Opened, layers: tuple[int, ...], cells: int) -> None:
        self._passes, self._opened, self._layers, self._cells = passes, opened, layers, cells
        self._turn = threading.Lock()

    def tools(self, planned: Planned, arm: Arm) -> Tools | None:
        """Both arms list the case's own tokens. The donor's last read site lines up with its."""
        if arm == "alone":
            return None
        scene = planned.own if arm == "own" else planned.other
        sites = planned.own.request.positions
        read = partial(self._read, scene, max(scene.request.positions) - max(sites))
        depth = self._passes.subject.depth
        return Tools(planned.own.tokens, sites, self._layers, depth, self._cells, read)

    def _read(
        self, scene: Scene, shift: int, positions: Sequence[int], layers: Sequence[int]
    ) -> Mapping[tuple[int, int], Readout]:
        last = len(scene.request.ids) - 1
        places = tuple(min(max(position + shift, 0), last) for position in positions)
        labels = [f"item {scene.item.id}, position {place}" for place in places]
        readouts: dict[tuple[int, int], Readout] = {}
        with self._turn:
            (vectors,) = self._passes.residuals([replace(scene.request, positions=places)], layers)
            for layer, cells in zip(layers, vectors, strict=True):
                read = read_cells(self._opened, cells, layer, labels)
                readouts |= {(at, layer): one for at, one in zip(positions, read, strict=True)}
        return readouts
