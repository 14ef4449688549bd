"""In `auto`, a command can change only what /undo could restore, whenever that came to be so."""

import os

import pytest

from tests.support import calls
from tests.support.sandbox import commit_all, git, needs_sandbox, warmed_up

pytestmark = needs_sandbox

VERY_LARGE = 2**25


@pytest.fixture
def run(agent):
    """Runs a line in `auto`, for a user who refuses every question."""

    async def run(command):
        if agent.editor is None:
            await agent.open("auto", permission="reject_once")
        return await agent.use("terminal", command=command)

    return run


async def open_at(world, agent, folder):
    agent.editor = await world.editor(permission="reject_once")
    await agent.editor.new_session(cwd=str(folder))
    await agent.editor.prompt("/mode auto")


@pytest.mark.parametrize("in_repository", [True, False])
async def test_files_that_no_checkpoint_holds_stay_as_they_are(world, run, in_repository):
    world.write(".gitignore", "*.db\ndata/\nbuild/\nreport.txt\n")
    kept = [world.write(path, "old") for path in ("app.db", "data/a.csv")]
    world.write("build/a.txt", "old")
    if in_repository:
        commit_all(world.project)
    kept.append(world.write("video.mp4", "old"))
    os.truncate(kept[-1], VERY_LARGE)

    result = await run("echo 1 > report.txt; rm -r build app.db data video.mp4")
    assert "read-only: app.db, data, video.mp4" in result
    assert not (world.project / "build").exists()

    kept.append(world.write("later.db", "old"))
    await run("echo 2 > report.txt; : > later.db; : > .gitignore; : > app.db")
    assert [path.read_bytes()[:3] for path in kept] == [b"old"] * 4
    assert world.read("report.txt") == "2\n"


@pytest.mark.parametrize("in_one_turn", [True, False])
async def test_a_file_that_a_command_stops_ignoring_is_held_before_it_can_be_changed(world, agent, in_one_turn):
    world.write(".gitignore", "*.db\n")
    world.write("app.db", "old")
    commit_all(world.project)
    await agent.open("auto", permission="reject_once")
    steps = [calls("terminal", command=command) for command in (": > .gitignore", "rm app.db")]
    for turn in [steps] if in_one_turn else zip(steps):
        await agent.steps(*turn)

    report = (await agent.editor.prompt("/undo")).text
    assert "Restored `app.db`" in report and "Not taken back" not in report
    assert world.read("app.db") == "old"


async def test_a_file_that_the_user_stops_ignoring_between_two_commands_is_restored(world, agent):
    world.write(".gitignore", "*.db\n")
    world.write("app.db", "old")
    commit_all(world.project)

    def meanwhile(_):
        world.write(".gitignore", "")
        return calls("terminal", command="rm app.db")

    await agent.open("auto", permission="reject_once")
    agent.script[:] = [calls("terminal", command="touch new"), meanwhile]
    await agent.editor.prompt("Go.")
    assert "Restored `app.db`" in (await agent.editor.prompt("/undo")).text


@pytest.mark.parametrize("change", ["grown", "untracked", "ignored everywhere"])
@pytest.mark.parametrize("moment", ["after the warm-up", "after a command"])
async def test_nothing_is_lost_when_the_user_changes_what_a_checkpoint_holds(world, agent, run, change, moment):
    git(world.project, "init", "-q")
    data = world.write("app/data.db", "old")
    world.write("app/main.py", "")
    if change == "untracked":
        commit_all(world.project)
        world.write(".gitignore", "*.db\n")
    await agent.open("auto", permission="reject_once")
    await (warmed_up(world) if moment == "after the warm-up" else run("touch first"))

    if change == "grown":
        os.truncate(data, VERY_LARGE)
    elif change == "untracked":
        git(world.project, "rm", "--cached", "app/data.db")
    else:
        world.write(world.user_home / ".config/git/ignore", "*.db\n")
    await run("rm app/data.db")
    await agent.editor.prompt("/undo")
    assert data.read_bytes()[:3] == b"old"


async def test_a_file_that_the_user_stops_ignoring_can_be_written(world, run):
    world.write(".gitignore", "generated/\n")
    world.write("generated/a.py", "old")
    commit_all(world.project)
    assert "read-only: generated" in await run("echo new > generated/a.py")

    world.write(".gitignore", "")
    await run("echo new > generated/a.py")
    assert world.read("generated/a.py") == "new\n"


async def test_a_file_that_the_user_adds_beside_a_running_job_is_kept(world, agent):
    world.write(".gitignore", "*.db\n")
    commit_all(world.project)

    def meanwhile(_):
        world.write("app.db", "old")
        return calls("terminal", command="rm app.db")

    await agent.open("auto", permission="reject_once")
    agent.script[:] = [calls("terminal", command="sh -c 'sleep 600'", background=True), meanwhile]
    await agent.editor.prompt("Go.")
    assert "read-only: app.db" in agent.model.turns[-1].results[-1]
    assert world.read("app.db") == "old"


async def test_a_folder_with_only_unheld_files_can_be_added_to_unless_it_is_ignored(world, run):
    world.write(".gitignore", "*.db\n")
    commit_all(world.project)
    world.write("config/.env", "old")
    kept = [world.write(path, "old") for path in ("data/raw/big.csv", "data/rows.db", "libs/one/own.db")]
    os.truncate(kept[0], VERY_LARGE)
    world.write("libs/one/.gitignore", "*.db\n")
    commit_all(world.project / "libs/one")
    added = "config/new", "data/new", "data/raw/new", "libs/new", "libs/one/new"

    await run(f"touch {' '.join(added)}; rm {' '.join(map(str, kept))}")
    assert [name for name in added if not (world.project / name).exists()] == []
    assert [path for path in kept if not path.exists()] == []


async def test_a_workspace_that_is_opened_through_a_link_is_protected(world, agent, run):
    world.write(".gitignore", "*.db\n")
    world.write("app.db", "old")
    commit_all(world.project)
    (world.root / "link").symlink_to(world.project)
    await open_at(world, agent, world.root / "link")

    await run("touch new; : > app.db")
    assert (world.read("new"), world.read("app.db")) == ("", "old")


@pytest.mark.parametrize("pattern", ["work/", "*"])
async def test_a_workspace_that_the_repository_around_it_ignores_can_be_written(world, agent, run, pattern):
    git(world.project, "init", "-q")
    world.write(".gitignore", pattern)
    world.write("work/.gitignore", "data.db")
    notes, data = world.write("work/notes.txt", "old"), world.write("work/data.db", "old")
    await open_at(world, agent, notes.parent)

    await run("echo new > notes.txt; echo new > data.db")
    assert (notes.read_text(), data.read_text()) == ("new\n", "old")
    await agent.editor.prompt("/undo")
    assert notes.read_text() == "old"
