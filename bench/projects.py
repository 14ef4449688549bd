"""Generated projects for the benchmarks of the sandbox and of checkpoints."""

import asyncio

from runtime.base.files import SETTLING_NS
from tests.support.sandbox import git


def add_size_arguments(parser):
    parser.add_argument("files", nargs="*", type=int, default=[100, 10_000, 100_000], help="in each repository")
    parser.add_argument("--per-folder", type=int, default=20, metavar="N", help="files in each folder")


async def fill_project(world, files, per_folder, *, committed=True):
    """Every file has content of its own. Some others are secret, ignored or guarded."""
    for number in range(files):
        index, name = divmod(number, per_folder)
        folder = world.project / f"src/{index // 50}/{index}"
        if name == 0:
            folder.mkdir(parents=True)
        (folder / f"{name}.py").write_text(f"x = {number}\n")
    world.write(".gitignore", ".env\n*.db\nbuild/\n")
    for name in ".env", "app.db", "build/app", ".vscode/settings.json":
        world.write(name, "x\n")
    await settle()
    if committed:
        git(world.project, "init", "-q")
        git(world.project, "-c", "core.bigFileThreshold=1", "add", "-A")  # into one pack, as in a clone
        git(world.project, "-c", "gc.auto=0", "commit", "-qm", "First")


async def settle():
    """Files and folders that have only just changed are read again."""
    await asyncio.sleep(SETTLING_NS / 1e9)
