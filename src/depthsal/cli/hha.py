"""The command `depthsal hha`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from depthsal.batch.hha_export import export_hha_files, plan_hha_export
from depthsal.cli.options import OutOption, inject_settings
from depthsal.cli.summary import report_run
from depthsal.options import Settings


@inject_settings("near", "depth_scale", "intrinsics", "rectified", "side_by_side", "overwrite")
def hha(
    depth: Annotated[Path, Argument(help="A depth map, a directory, or - for standard input.")],
    out: OutOption,
    settings: Settings,
) -> None:
    """Encode depth as HHA: horizontal disparity, height above the ground, and angle to gravity.

    As in ICNet, the defaults are that smaller values are nearer, and NYU Depth v2's intrinsics.
    """
    inputs, destination, output_paths = plan_hha_export(depth, out, settings)
    outcomes = export_hha_files(inputs, destination, output_paths, settings)
    report_run(inputs, outcomes, destination, [[path] for path in output_paths])
