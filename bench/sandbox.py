"""What the sandbox adds to a command, in repositories of several sizes.

Each figure is the median time from the model's call of a command to its result, less that of the same command
unconfined. The two alternate. A first command has a new process, which sets the sandbox up while the user types or the
model answers. With no wait for either, the figure is the whole of that set-up. A command that may write has a
checkpoint in both times, which is most of the noise in a large tree.
"""

import asyncio
import time
from statistics import median

from bench.common import command_line, finish_turn, launch, print_table, scratch_world, start_agent
from bench.projects import add_size_arguments, fill_project, settle
from tests.support import calls

WRITER = "read line < .env; echo $line"  # its words do not show that it only reads
READER = "grep -r sandbox --exclude-dir=src --exclude-dir=.git ."


async def measure(files, args):
    async with scratch_world() as world:
        await fill_project(world, files, args.per_folder)
        await settle()
        provider = world.route("primary", strict=False)

        async def open_thread(mode):
            agent = await start_agent(world)
            thread = await agent.open(world.project)
            await finish_turn(agent, thread, f"/mode {mode}")
            return agent, thread

        async def command_ms(mode, agent, thread, command=WRITER, thinking=0):
            def call(_request):
                time.sleep(thinking)
                return calls("terminal", command=command)

            provider.script(call, "Done.")
            await finish_turn(agent, thread)
            asked, answered = provider.turns[-2:]
            assert ("hidden" in answered.results[-1]) == (mode != "allow_all"), answered.results[-1]
            return (answered.at - asked.at - thinking) * 1000

        async def first_ms(mode, typing=0, **options):
            agent, thread = await open_thread(mode)
            await asyncio.sleep(typing)
            milliseconds = await command_ms(mode, agent, thread, **options)
            agent.process.stdin.close()
            await agent.process.wait()
            return milliseconds

        async def later_ms(mode):
            return await command_ms(mode, *threads[mode])

        async def added_ms(time_in, mode, runs, **options):
            pairs = [[await time_in(each, **options) for each in ("allow_all", mode)] for _ in range(runs)]
            return median(confined - free for free, confined in pairs)

        typed = await added_ms(first_ms, "auto", args.starts, typing=args.typing)
        answered = await added_ms(first_ms, "auto", args.starts, thinking=args.thinking)
        reading = await added_ms(first_ms, "ask", args.starts, thinking=args.thinking, command=READER)
        at_once = await added_ms(first_ms, "auto", args.starts)
        threads = {mode: await open_thread(mode) for mode in ("allow_all", "auto")}
        return f"{files:,}", await added_ms(later_ms, "auto", args.runs), typed, answered, reading, at_once


async def main():
    parser = command_line(__doc__)
    add_size_arguments(parser)
    parser.add_argument("--runs", type=int, default=41, help="of later commands")
    parser.add_argument("--starts", type=int, default=7, help="of first commands")
    parser.add_argument("--typing", type=float, default=2, help="the user's seconds before the first prompt")
    parser.add_argument("--thinking", type=float, default=1, help="the model's seconds before the first command")
    args = parser.parse_args()
    rows = [await measure(files, args) for files in args.files]
    firsts = "First, after typing", "After thinking", "The same, reading in `ask`", "With no wait"
    print_table(("Files", "Later commands, ms", *firsts), *rows)


if __name__ == "__main__":
    launch(main())
