"""In `auto`, a command can change only what /undo could restore, whenever that came to be so."""

import os

import pytest

from runtime.agent.sandbox.sandbox import MAX_ENTRIES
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


@pytest.fixture
def repository(world):
    """It ignores *.db."""
    world.write(".gitignore", "*.db\n")
    commit_all(world.project)


async def open_at(world, agent, folder, *others):
    agent.editor = await world.editor(permission="reject_once")
    await agent.editor.new_session(cwd=str(folder), additionalDirectories=list(map(str, others)))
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
async def test_a_file_that_a_command_stops_ignoring_is_held_before_it_can_be_changed(
    world, agent, in_one_turn, repository
):
    world.write("app.db", "old")
    await agent.open("auto", permission="reject_once")
    steps = [calls("terminal", command=command) for command in (": > .gitignore", "rm app.db")]
    for turn in [steps] if in_one_turn else zip(steps):
        await agent.steps(*turn)

    report = (await agent.editor.prompt("/undo")).text
    assert "Restored `app.db`" in report and "Not taken back" not in report
    assert world.read("app.db") == "old"


async def test_a_file_that_the_user_stops_ignoring_between_two_commands_is_restored(world, agent, repository):
    world.write("app.db", "old")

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


async def test_a_file_that_the_user_adds_beside_a_running_job_is_kept(world, agent, repository):

    def meanwhile(_):
        world.write("app.db", "old")
        return calls("terminal", command="rm app.db")

    await agent.open("auto", permission="reject_once")
    agent.script[:] = [calls("terminal", command="sh -c 'sleep 600'", background=True), meanwhile]
    await agent.editor.prompt("Go.")
    assert "read-only: app.db" in agent.model.turns[-1].results[-1]
    assert world.read("app.db") == "old"


async def test_a_folder_with_only_unheld_files_can_be_added_to_unless_it_is_ignored(world, run, repository):
    world.write("config/.env", "old")
    kept = [world.write(path, "old") for path in ("data/raw/big.csv", "data/rows.db", "libs/one/own.db")]
    os.truncate(kept[0], VERY_LARGE)
    world.write("libs/one/.gitignore", "*.db\n")
    commit_all(world.project / "libs/one")
    added = "config/new", "data/new", "data/raw/new", "libs/new", "libs/one/new"

    await run(f"touch {' '.join(added)}; rm {' '.join(map(str, kept))}")
    assert [name for name in added if not (world.project / name).exists()] == []
    assert [path for path in kept if not path.exists()] == []


async def test_a_workspace_that_is_opened_through_a_link_is_protected(world, agent, run, repository):
    world.write("app.db", "old")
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


@pytest.mark.parametrize("folder", [".", "app"])
async def test_a_folder_stays_writable_once_only_ignored_files_are_left_in_it(world, agent, run, repository, folder):
    old, data = world.write("app/main.js", "old"), world.write("app/dev.db", "old")
    await open_at(world, agent, world.project / folder)

    await run(f"rm {old}")
    await run(f"touch {old.with_suffix('.ts')}; rm {data}")
    assert {path.name for path in data.parent.iterdir()} == {"main.ts", "dev.db"}


async def test_a_folder_with_very_many_ignored_files_is_kept_whole(world, run, repository):
    for number in range(MAX_ENTRIES):
        world.write(f"data/{number % 20}/{number}.db", "old")
    world.write("data/.env", "old")

    assert "read-only: data" in await run("rm -r data 2>/dev/null")
    assert len(list(world.project.glob("data/*/*.db"))) == MAX_ENTRIES


async def test_a_virtual_environment_that_ignores_itself_can_be_deleted(world, run, repository):
    for name, text in {".gitignore": "*\n", "pyvenv.cfg": "", "lib/module.py": ""}.items():
        world.write(f"env/{name}", text)
    await run("rm -r env")
    assert not (world.project / "env").exists()


@pytest.mark.parametrize("name", ["a.db", "rows.db/a"])
async def test_an_ignored_file_is_kept_after_its_folder_takes_a_builds_name(world, run, repository, name):
    world.write("app/main.py", "")
    world.write(f"app/{name}", "old")
    for command in "mv app tmp", "mv tmp out", "rm -r out":
        await run(command)
    assert world.read(f"out/{name}") == "old" and not (world.project / "out/main.py").exists()


async def test_a_builds_name_above_the_workspace_frees_nothing(world, agent, run, repository):
    world.write("deps/app/main.py", "")
    data = world.write("deps/app/a.db", "old")
    await open_at(world, agent, data.parent)
    assert "read-only: a.db" in await run("rm a.db")


async def test_what_a_job_goes_on_writing_is_not_kept_from_other_commands(world, agent, repository):
    world.write("pages/0", "")
    await agent.open("auto", permission="reject_once")
    job = calls("terminal", command="while :; do touch pages/$((n += 1)); sleep 0.005; done", background=True)
    results = await agent.steps(job, *(calls("terminal", command=f"touch pages/* && echo {n}") for n in range(5)))
    assert results[1:] == list("01234")


async def test_a_repository_that_is_made_beside_a_running_job_needs_no_question(world, agent, repository):
    await agent.open("auto", permission="reject_once")
    job = calls("terminal", command="sh -c 'sleep 600'", background=True)
    await agent.steps(job, calls("terminal", command="git init -q inner"), calls("terminal", command="touch inner/a"))
    assert (world.project / "inner/a").exists()


@pytest.mark.parametrize("parent", ["vendor", "lib"])
async def test_a_submodule_in_an_ignored_folder_is_covered(world, agent, run, parent):
    file = world.write(f"{parent}/inner/a", "committed")
    commit_all(file.parent)
    commit_all(world.project)
    world.write(".gitignore", f"{parent}/\n")
    file.write_text("mine")

    await run(f"echo new > {file}; rm -r {parent}/inner/.git")
    assert file.read_text() == "new\n" and (file.parent / ".git/HEAD").exists()
    await agent.editor.prompt("/undo")
    assert file.read_text() == "mine"


@pytest.mark.parametrize("kind", ["link", "ignored", "ignored repository", "below an ignored folder"])
async def test_a_workspace_folder_that_the_one_around_it_does_not_hold_is_covered(world, agent, run, kind):
    world.write(".gitignore", "/inner/\n")
    commit_all(world.project)
    inner = world.project / ("inner/deep" if kind == "below an ignored folder" else "inner")
    if kind == "link":
        (world.root / "elsewhere").mkdir()
        inner.symlink_to(world.root / "elsewhere")
    world.write(inner / ".gitignore", "*.db\n")
    notes, data = world.write(inner / "notes", "old"), world.write(inner / "a.db", "old")
    if kind == "ignored repository":
        commit_all(inner)
    await open_at(world, agent, world.project, inner)

    await run(f"rm {notes} {data}")
    assert (notes.exists(), data.exists()) == (False, True)
    await agent.editor.prompt("/undo")
    assert notes.read_text() == "old"


async def test_the_question_about_the_network_does_not_stand_for_that_about_no_checkpoint(world, agent):
    for number in range(14):
        os.truncate(world.write(f"video{number}", ""), 19 * 2**20)
    editor = await agent.open("auto", permission="allow_once")
    await agent.use("terminal", command="touch new", network=True)

    titles = [question["toolCall"]["title"] for question in editor.permissions]
    assert titles == ["With network access: touch new", "With no checkpoint for /undo: touch new"]
