"""What a checkpoint adds to a command, in repositories of several sizes.

Each figure is the time of a turn with one command, less that of a turn whose command only reads and so takes none.
A first command is in a new process. The last row is a folder that is too large to checkpoint.
"""

from statistics import median

import psutil

from bench.common import command_line, finish_turn, launch, print_table, scratch_world, start_agent, timed
from bench.projects import add_size_arguments, fill_project, settle
from tests.support import calls
from tests.support.sandbox import commit_all


def cpu_ms(process):
    """With that of the children which have ended."""
    return sum(psutil.Process(process.pid).cpu_times()[:4]) * 1000


def summary(samples):
    elapsed, cpu = map(median, zip(*samples, strict=True))
    return f"{elapsed:,.0f} ms ({cpu:,.0f} of CPU)"


async def measure(files, args, *, committed=True, attributes=False):
    runs = args.runs if committed else 1
    async with scratch_world() as world:
        await fill_project(world, files, args.per_folder, committed=committed)
        if attributes:
            world.write(".gitattributes", "* text=auto\n")
            commit_all(world.project)
        await settle()
        provider = world.route("primary", strict=False)

        async def added_ms(command):
            times, cpu_times = [], []
            for line in "pwd", command:
                provider.script(calls("terminal", command=line), "Done.")
                cpu_before = cpu_ms(agent.process)
                times.append(await timed(finish_turn(agent, thread)))
                cpu_times.append(cpu_ms(agent.process) - cpu_before)
            return times[1] - times[0], cpu_times[1] - cpu_times[0]

        firsts = []
        for _ in range(runs):
            agent = await start_agent(world)
            thread = await agent.open(world.project)
            await finish_turn(agent, thread, "/mode allow_all")
            provider.script(calls("terminal", command="pwd"), "Done.")  # loads what any command needs
            await finish_turn(agent, thread)
            firsts.append(await added_ms("true"))
        first = summary(firsts)
        unchanged = summary([await added_ms("true") for _ in range(runs)])
        changed = summary([await added_ms("echo >> src/0/0/0.py") for _ in range(runs)])
        added = summary([await added_ms(f"echo > src/0/0/new{run}.py") for run in range(runs)])
        report = await finish_turn(agent, thread, "/undo")
        assert ("Removed" if committed else "too large") in report, report
        label = f"{files:,}{'' if committed else ', no repository'}{', .gitattributes' if attributes else ''}"
        return label, first, unchanged, changed, added


async def main():
    parser = command_line(__doc__)
    add_size_arguments(parser)
    parser.add_argument("--runs", type=int, default=11)
    args = parser.parse_args()
    rows = [await measure(files, args) for files in args.files]
    rows.append(await measure(10_000, args, attributes=True))
    rows.append(await measure(21_000, args, committed=False))
    print_table(("Files", "A thread's first", "Changing nothing", "Changing a file", "Adding one"), *rows)


if __name__ == "__main__":
    launch(main())
