from typing import Annotated

import typer


def clean(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would go, and remove nothing.")] = False,
) -> None:
    """Free the disk that this cache's wheels, environments and images take, and forget what could be reused.

    Matrix files, locks, output folders, other images, and what a run is using are left alone.
    """
    from gpumatrix.commands.clean import clean_cache

    clean_cache(print, dry_run=dry_run)
