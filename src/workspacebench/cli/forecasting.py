"""`run --dry-run`."""

from collections.abc import Sequence
from pathlib import Path

from workspacebench.cli.screen import emit, show_table
from workspacebench.pipeline.settings import RunSettings


def _time(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def show_forecast(
    model: str, readers: Sequence[str], settings: RunSettings, resumed: Path | None
) -> None:
    """It refuses what the run would before loading the weights, but for their size."""
    from workspacebench.api import checked_inputs
    from workspacebench.chat.hosted.limits import Usage
    from workspacebench.store.runs import RunFolder

    banks, _ = checked_inputs(readers, settings, dry_run=True)
    from workspacebench.pipeline.forecast import forecast
    from workspacebench.pipeline.preflight import check_run

    weightless = settings.hardware.load_without_weights(model, must_fit=False)
    check_run(weightless, readers, banks, settings, RunFolder(resumed) if resumed else None)
    whole = forecast(weightless, readers, banks, settings)
    each = whole.families
    rows = [[f.name, f.items, f"{f.cells:,}", f"{f.judge.calls:,}", _time(f.seconds)] for f in each]
    show_table(["family", "items", "cells", "judge calls", "time"], rows)
    usage = sum((family.judge for family in each), Usage())
    emit(f"Model:  {whole.parameters / 1e9:.2f}B parameters, {whole.layers} layers, {whole.dtype}")
    fresh = [family.name for family in each if not family.frozen]
    if len(fresh) < len(each):
        but = f", but for {', '.join(fresh)}" if fresh else ""
        emit(f"Gate:   skipped, since its decisions are frozen{but}")
    supposing = ", if every item of the top rung passes the gate" if fresh else ""
    emit(f"Cells:  {sum(f.cells for f in each):,}{supposing}")
    free = f"{whole.device} has {whole.free_bytes / 1e9:.1f} GB free"
    if whole.memory_bytes > whole.free_bytes:
        free += ", which is too little"
    emit(f"Memory: about {whole.memory_bytes / 1e9:.1f} GB; {free}")
    emit(f"Disk:   about {sum(f.disk_bytes for f in each) / 1e6:,.1f} MB of readouts")
    emit(f"Judge:  {usage if usage.calls else 'no hosted calls'}")
    time = _time(sum(family.seconds for family in each))
    work = "gate and read" if fresh else "read"
    emit(f"Time:   roughly {time} to {work}; fits, steering and judging come on top")
