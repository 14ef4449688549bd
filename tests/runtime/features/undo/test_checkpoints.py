import asyncio
import os
import shutil
import subprocess
import sys

import pytest

from runtime.agent.permissions.reading_commands import cannot_write
from runtime.features.undo.pruning import prune
from tests.support import FILES, calls, fails, until
from tests.support.agents import Scripted

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

MCP_SERVER = """
import json, sys
for request in map(json.loads, sys.stdin):
    if request["method"] == "tools/call":
        open(request["params"]["arguments"]["path"], "w").close()
    hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "", "version": ""}}
    tools = {"tools": [{"name": "touch", "inputSchema": {"type": "object"}}]}
    result = {"initialize": hello, "tools/list": tools, "tools/call": {"content": []}}.get(request["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


def run(command, **more):
    return calls("terminal", command=command, **more)


def shell(folder, script):
    env = {"PATH": os.environ["PATH"], "HOME": str(folder.parent), "GIT_CONFIG_NOSYSTEM": "1"}
    commit = "commit() { git init -q; git add -A; git -c user.name=t -c user.email=t@example.com commit -qm t; }\n"
    subprocess.run(["sh", "-ec", commit + script], cwd=folder, env=env, check=True)


def tree(folder):
    """Every path below the folder but git's own, with its mode and content."""

    def state(path):
        if path.is_symlink():
            return path.readlink()
        return path.stat().st_mode, path.is_file() and path.read_bytes()

    return {str(path.relative_to(folder)): state(path) for path in folder.rglob("*") if ".git" not in path.parts}


def stored_contents(world):
    [objects] = world.root.rglob("checkpoints/*/objects")
    return subprocess.check_output(["git", "--git-dir", objects.parent, "cat-file", "--batch-all-objects", "--batch"])


async def say(agent, text):
    return (await agent.editor.prompt(text)).text


@pytest.mark.parametrize("setup", ["true", "commit", "commit; git update-index --split-index"])
async def test_moves_deletes_modes_and_links_are_taken_back_and_put_back(world, agent, setup):
    shell(
        world.project,
        f"""mkdir -p src/deep empty swap; for name in a b src/deep/c swap/d plain '*'; do echo "$name" > "$name"; done
        printf '\\0\\377' > binary; echo x > tool; chmod +x tool; ln -s a link; {setup}
        echo draft > untracked; chmod 600 untracked; echo dirty >> a""",
    )
    before = tree(world.project)
    git_files = {path: path.stat().st_mtime_ns for path in world.project.glob(".git/**/*")}
    await agent.open("allow_all")
    await agent.steps(
        calls("edit_file", path="a", old_text="dirty", new_text="edited"),
        run("echo more >> a; mv src lib; rm untracked binary tool '*'; chmod +x b; ln -sf b link; touch empty/new"),
        run("rm -r swap plain; ln -s lib swap; mkdir plain; echo inside > plain/e"),
        calls("edit_file", path="a", old_text="more", new_text="most"),
    )
    after = tree(world.project)
    await agent.reopen()

    assert "Not taken back" not in await say(agent, "/undo")
    assert tree(world.project) == before
    assert "Not put back" not in await say(agent, "/redo")
    assert tree(world.project) == after
    assert {path: path.stat().st_mtime_ns for path in world.project.glob(".git/**/*")} == git_files


async def test_bytes_come_back_exactly_and_no_program_of_the_project_runs(world, agent):
    shell(
        world.project,
        """git init -q; printf '* text=auto\\nloud filter=upper\\n' > .gitattributes
        git config filter.upper.clean 'tr a-z A-Z'; printf 'one\\r\\n' > crlf; echo quiet > loud
        touch -d 2020-01-01 crlf loud; commit 2>/dev/null
        git config filter.upper.clean 'touch ran'; git config core.fsmonitor 'touch ran'
        printf '#!/bin/sh\\ntouch ran' > .git/hooks/post-index-change; chmod +x .git/hooks/post-index-change""",
    )
    before = tree(world.project)
    await agent.open("allow_all")
    await agent.steps(run("echo 2 > crlf; echo 2 > loud"))
    await say(agent, "/undo")
    assert tree(world.project) == before


@pytest.mark.parametrize("setup", ["git read-tree HEAD", "echo crlf > .gitignore"], ids=["no sizes", "ignored"])
async def test_line_endings_come_back_whatever_the_projects_index_knows(world, agent, setup):
    shell(
        world.project,
        f"""echo '* text=auto' > .gitattributes; printf 'one\\r\\n' > crlf; : > empty
        touch -d 2020-01-01 crlf; commit 2>/dev/null; {setup}""",
    )
    before = tree(world.project)
    await agent.open("allow_all")
    await agent.steps(run("echo 2 > crlf; echo 2 > empty"))
    await say(agent, "/undo")
    assert tree(world.project) == before


@pytest.mark.parametrize(
    "setup", ["git update-index --skip-worktree app/.gitattributes", "git config --remove-section filter.upper"]
)
async def test_bytes_come_back_exactly_when_their_conversion_is_out_of_sight(world, agent, setup):
    shell(
        world.project,
        f"""git init -q; mkdir app; printf 'crlf text\\nloud filter=upper\\n' > app/.gitattributes
        git config filter.upper.clean 'tr a-z A-Z'; printf 'one\\r\\n' > app/crlf; echo quiet > app/loud
        touch -d 2020-01-01 app/*; commit 2>/dev/null; {setup}""",
    )
    before = tree(world.project)
    await agent.open("allow_all")
    await agent.steps(run("echo 2 > app/crlf; echo 2 > app/loud"))
    await say(agent, "/undo")
    assert tree(world.project) == before


async def test_a_workspace_in_a_larger_repository_stores_nothing_from_beside_it(world, agent):
    shell(
        world.project,
        """mkdir app other; echo '* text=auto' > .gitattributes; printf 'inside\\r\\n' > app/a
        printf 'outside\\r\\n' > other/b; touch -d 2020-01-01 app/a other/b; commit 2>/dev/null""",
    )
    before = tree(world.project)
    agent.editor = await world.editor()
    await agent.editor.new_session(cwd=str(world.project / "app"))
    await say(agent, "/mode allow_all")
    await agent.steps(run("rm a"))

    await say(agent, "/undo")
    assert tree(world.project) == before
    assert b"outside" not in stored_contents(world)


async def test_an_ignored_file_is_named_only_if_it_was_there_before_the_turn(world, agent):
    shell(world.project, "echo '*.db' > .gitignore; echo mine > mine.db; commit")
    await agent.open("allow_all")
    await agent.steps(
        calls("write_file", path="scratch.db", content="x"),
        run("rm scratch.db mine.db"),
        calls("write_file", path="mine.db", content="x"),
    )
    report = await say(agent, "/undo")
    assert "`mine.db` is in no checkpoint" in report and "scratch.db" not in report


async def test_a_folder_that_the_user_put_in_a_tracked_files_place_is_held(world, agent):
    shell(world.project, "echo 1 > config; commit; rm config; mkdir config; echo mine > config/a; echo 2 > config/b")
    before = tree(world.project)
    await agent.open("allow_all")
    await agent.steps(run("rm config/b"))
    await say(agent, "/undo")
    assert tree(world.project) == before


async def test_an_ignored_file_that_the_user_adds_during_the_turn_is_never_deleted(world, agent):
    shell(world.project, "echo '*.db' > .gitignore; commit")

    def meanwhile(_):
        for name in "uncovered.db", "moved.db":
            world.write(name, "mine")
        return run("mv moved.db renamed; mv made.db made; : > .gitignore")

    await agent.open("allow_all")
    agent.script[:] = [run("echo theirs > made.db"), meanwhile]
    await say(agent, "Go.")

    await say(agent, "/undo")
    assert set(tree(world.project)) == {".gitignore", "uncovered.db", "renamed"}


@pytest.mark.parametrize(
    ("name", "uncover", "beside_a_job"),
    [("mine.db", ": > .gitignore", False), ("mine.db", "mv old.db kept", True), ("a.log", "mv old.db kept", False)],
)
async def test_an_ignored_file_moved_to_an_ignored_name_is_never_deleted(world, agent, name, uncover, beside_a_job):
    shell(world.project, f"printf '*.db\\n*.log\\n' > .gitignore; commit; echo mine > {name}")
    await agent.open("allow_all")
    job = [run("sleep 600", background=True)] if beside_a_job else []
    await agent.steps(*job, run(f"mv {name} old.db; sleep 0.05"), run("echo more >> old.db"), run(uncover))

    await say(agent, "/undo")
    assert b"mine\nmore\n" in [content for _, content in tree(world.project).values()]


async def test_the_users_changes_stay_whether_made_during_the_turn_or_after(world, agent):
    lines = "".join(f"{number}\n" for number in range(1, 10))
    for name in "commanded", "edited", "clash", "between":
        world.write(name, lines)

    def meanwhile(_):
        world.write("between", "mine")
        world.write("added", "mine")
        return run("touch second")

    await agent.open("allow_all")
    agent.script[:] = [
        run("sed -i.bak s/1/one/ commanded clash"),
        calls("edit_file", path="edited", old_text="1", new_text="one"),
        meanwhile,
    ]
    await say(agent, "Go.")
    for name in "commanded", "edited":
        world.write(name, world.read(name) + "mine\n")
    world.write("clash", "mine")

    assert "`clash` has changed since" in await say(agent, "/undo")
    expected = dict.fromkeys(["commanded", "edited"], lines + "mine\n") | dict.fromkeys(
        ["clash", "between", "added"], "mine"
    )
    assert {name: world.read(name) for name in tree(world.project)} == expected
    await say(agent, "Next.")
    assert "`clash`" in agent.model.turns[-1].text


async def test_an_unsaved_buffer_stays(world, agent):
    world.write("a", "one\n")
    editor = await agent.open("allow_all", capabilities=FILES)
    await agent.steps(run("echo two > a"))
    editor.buffers[world.project / "a"] = "two\ntyping\n"

    assert "`a` has unsaved edits" in await say(agent, "/undo")
    assert (world.read("a"), editor.buffers[world.project / "a"]) == ("two\n", "two\ntyping\n")


async def test_files_left_out_are_named_and_never_stored_or_deleted(world, agent):
    shell(
        world.project,
        """printf 'data/\\n*.db\\n' > .gitignore; mkdir data; echo 1 > data/rows; echo 1 > a.db; echo 1 > b.db
        echo TOKEN=hush > .env; dd if=/dev/zero of=big bs=1 count=1 seek=30000000 2>/dev/null""",
    )
    await agent.open("allow_all")
    await agent.steps(run("echo MORE=1 >> .env; rm a.db; mv b.db moved; : > big; echo '*.db' > .gitignore"))

    report = await say(agent, "/undo")
    assert all(f"`{name}` is in no checkpoint" in report for name in (".env", "a.db", "moved", "big"))
    assert "data/rows" not in report
    assert world.read("data/rows") == world.read("moved") == "1\n" and "data/" in world.read(".gitignore")
    assert b"hush" not in stored_contents(world)


async def test_a_file_that_a_command_makes_very_large_is_taken_back_and_put_back(world, agent):
    rows = world.write("rows.csv", "mine")
    await agent.open("allow_all")
    await agent.steps(run("head -c 22000000 /dev/zero > rows.csv"))

    assert "Not taken back" not in await say(agent, "/undo")
    assert rows.read_text() == "mine"
    await say(agent, "/redo")
    assert rows.stat().st_size == 22_000_000


async def test_other_workspace_folders_and_nested_repositories_are_covered(world, agent):
    other = world.root / "repository/part"
    other.mkdir(parents=True)
    shell(other.parent, "echo 1 > part/a; echo 1 > beside; commit")
    shell(world.project, "mkdir inner; (cd inner; echo 1 > b; commit); commit 2>/dev/null")
    agent.editor = await world.editor()
    await agent.editor.new_session(additionalDirectories=[str(other)])
    await say(agent, "/mode allow_all")
    await agent.steps(run(f"echo 2 > {other}/a; echo 2 > {other}/../beside; echo 2 > inner/b"))

    await say(agent, "/undo")
    assert [world.read(path) for path in (other / "a", "inner/b", other.parent / "beside")] == ["1\n", "1\n", "2\n"]


@pytest.mark.parametrize("ending", ["failure", "cancel", "kill"])
async def test_a_turn_that_did_not_end_well_is_taken_back(world, agent, ending):
    world.write("a", "one")
    editor = await agent.open("allow_all")
    agent.script[:] = [run("rm a; touch begun" + ("" if ending == "failure" else "; sleep 600")), *[fails(401)] * 5]
    running = await editor.start("Go.")
    await until((world.project / "begun").exists)
    if ending == "kill":
        running.cancel()
        await agent.reopen()
        [heartbeat] = world.root.rglob("checkpoints/running")
        await until(lambda: world.write("mine", "x").stat().st_ctime > heartbeat.stat().st_mtime + 0.5)
    else:
        if ending == "cancel":
            await editor.cancel()
        await asyncio.gather(running, return_exceptions=True)
        world.write("mine", "x")

    await say(agent, "/undo")
    assert set(tree(world.project)) == {"a", "mine"}


@pytest.mark.parametrize("files", [[], ["a"]])
async def test_a_kill_in_the_scan_after_a_command_hides_no_change(world, agent, files):
    for name in files:
        world.write(name, "one")
    stuck = world.root / "stuck"
    hang_once = f'case "$*" in *"ls-files --stage"*) mkdir "{stuck}" 2>/dev/null && exec sleep 600; esac'
    git = world.write(world.root / "bin/git", f'#!/bin/sh\n{hang_once}\nexec "{shutil.which("git")}" "$@"\n')
    git.chmod(0o755)
    world.env["PATH"] = f"{git.parent}{os.pathsep}{world.env['PATH']}"
    editor = await agent.open("allow_all")
    agent.script[:] = [run("rm -f a; touch b")]
    running = await editor.start("Go.")
    await until(stuck.exists)
    [heartbeat] = world.root.rglob("checkpoints/running")
    await until(lambda: heartbeat.stat().st_mtime > (world.project / "b").stat().st_ctime)
    running.cancel()
    await agent.reopen()

    await say(agent, "/undo")
    assert list(tree(world.project)) == files


async def test_a_jobs_changes_are_taken_back_with_an_edit_made_beside_it(world, agent):
    world.write("a", "one")
    await agent.open("allow_all")
    await agent.steps(
        run("until grep -q two a; do sleep 0.05; done; touch built", background=True),
        calls("edit_file", path="a", old_text="one", new_text="two"),
        calls("job", number=1, wait=60),
    )
    assert "Removed `built`" in await say(agent, "/undo")
    assert list(tree(world.project)) == ["a"] and world.read("a") == "one"


async def test_a_subagents_command_is_taken_back(world, agent):
    await agent.open("allow_all")
    await agent.steps(calls("delegate_task", goal="Make it."), run("touch made"))
    assert "Removed `made`" in await say(agent, "/undo")


async def test_a_turn_that_only_reads_takes_no_checkpoint(world, agent):
    await agent.open("allow_all")
    await agent.steps(calls("read_file", path="."), run("ls | wc -l"))
    assert not list(world.root.rglob("checkpoints"))


def test_only_a_line_that_is_sure_to_read_goes_without_a_checkpoint():
    readers = ["git status", "cd src && wc -l *.py 2>&1 | sort | uniq -c", "sed -n '1,$p' a", "find . -name '*.py'"]
    doubtful = [
        *("ls > a", "ls; rm a", "ls $(rm a)", "cat a | tee b", "ls | xargs cat", "make --version", "./ls", "l*"),
        *("sed -n 'w b' a", "sed -n 1p -i a", "sed -n '1 w b' a", "awk -f script", "uniq a b", "sort --out=b a"),
        *("find . -delete", "fd -Hx rm", "rg --pre ./x a", "tree -ao b", "PAGER=x git log", "git stash"),
        *("git -c diff.external=x diff", "git diff --output=b", "git grep -Ox a"),
        *("git --namespace log checkout a", "sed -n 1p *", "sort -? a"),  # a file may be named `-i` or `-o`
    ]
    assert list(filter(cannot_write, readers + doubtful)) == readers


@pytest.mark.parametrize(("top", "pattern"), [(".", "*"), ("dotfiles", "work/"), ("dotfiles", "work/*")])
async def test_a_repository_that_ignores_the_project_does_not_count(world, agent, top, pattern):
    world.write(world.user_home / top / ".gitignore", pattern)
    shell(world.user_home / top, "git init -q")
    notes = world.write(world.user_home / top / "work/notes.txt", "mine")
    agent.editor = await world.editor()
    await agent.editor.new_session(cwd=str(notes.parent))
    await say(agent, "/mode allow_all")
    await agent.steps(run("rm notes.txt"))

    assert "Restored" in await say(agent, "/undo") and notes.read_text() == "mine"


async def test_without_git_edits_still_undo(world, agent):
    (world.root / "bin").mkdir()
    for program in "sh", "bash":
        (world.root / "bin" / program).symlink_to(shutil.which(program))
    await agent.open("allow_all", env={"PATH": str(world.root / "bin")})
    await agent.steps(calls("write_file", path="edited", content="x"), run(": > commanded"))

    assert "Cannot run git" in await say(agent, "/undo")
    assert list(tree(world.project)) == ["commanded"]


async def test_a_folder_that_is_too_large_is_said_to_be(world, agent):
    for number in range(14):
        os.truncate(world.write(f"video{number}", ""), 19 * 2**20)
    await agent.open("allow_all")
    await agent.steps(run("touch made"))

    assert "too large" in agent.turn.shown
    assert "too large" in await say(agent, "/undo") and (world.project / "made").exists()


async def test_many_files_of_a_copied_repository_are_taken_back_after_it_is_deleted(world, agent):
    shell(world.project, "for n in $(seq 150); do echo $n > $n; done; commit; touch -d 2020-01-01 *")
    before = tree(world.project)
    await agent.open("allow_all")
    await agent.steps(run("mkdir moved; mv [0-9]* moved"))
    shutil.rmtree(world.project / ".git")

    assert "And 270 more" in await say(agent, "/undo")
    assert tree(world.project) == before


def write_old_file(file, age):
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as stream:
        stream.write(os.urandom(2**18))
        os.fsync(stream)  # some file systems count its blocks only then
    os.utime(file, (100 - age, 100 - age))


def test_the_checkpoints_used_longest_ago_are_dropped_first(tmp_path):
    for age, name in enumerate(["new", "old", "oldest"]):
        write_old_file(tmp_path / name / "checkpoints/blob", age)
    prune(tmp_path, max_bytes=5 * 2**17)
    assert {path.parent.name for path in tmp_path.glob("*/checkpoints")} == {"new", "old"}


def test_a_thread_that_is_too_large_alone_keeps_its_latest_contents(tmp_path):
    shadow = tmp_path / "thread/checkpoints/shadow"
    for age, name in enumerate(["objects/new", "objects/old", "objects/oldest", "notes", "lender"]):
        write_old_file(shadow / name, age)
    prune(tmp_path, max_bytes=3 * 2**18)
    assert set(tree(shadow)) == {"objects", "objects/new", "lender"}


async def test_an_mcp_tools_change_is_taken_back(world, agent):
    world.configure(mcp_servers={"files": {"command": sys.executable, "args": ["-c", MCP_SERVER]}})
    await agent.open("allow_all")
    await agent.steps(calls("mcp__files__touch", path=str(world.project / "made")))
    assert "Removed `made`" in await say(agent, "/undo")


async def test_an_external_agents_change_is_taken_back(world):
    file = world.write("a", "one")
    Scripted(world, [["write", str(file), "two"], ["say", "Done."]])
    editor = await world.editor()
    await editor.prompt("Go.")
    assert world.read("a") == "two"
    await editor.prompt("/undo")
    assert world.read("a") == "one"
