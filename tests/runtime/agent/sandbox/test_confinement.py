"""What a confined command can and cannot reach. Every file, socket and server here is the test's own."""

import os
import select
import socket
import sys
from pathlib import Path

import pytest

from tests.support import TERMINAL, calls, until
from tests.support.agents import descendants, have_ended
from tests.support.sandbox import commit_all, git, needs_sandbox

pytestmark = needs_sandbox

PYTHON = os.path.realpath(sys.executable)
HIDDEN = "hidden by Talaria's sandbox"


@pytest.fixture
def run(world, agent):
    """Runs a line in `auto`, for a user who refuses every question."""
    world.env["PATH"] += os.pathsep + str(Path(PYTHON).parent)

    async def run(command, **options):
        if agent.editor is None:
            await agent.open("auto", permission="reject_once", capabilities=TERMINAL)
        return await agent.use("terminal", command=command, **options)

    return run


async def test_it_writes_only_in_the_workspace_and_its_own_folders(world, agent, run):
    world.write(".vscode/tasks.json", "{}")
    world.write("deep/.claude/settings.json", "{}")
    commit_all(world.project)
    targets = [world.root / "a", world.user_home / "a", world.home / "a"]
    targets += [world.project / path for path in (".git/hooks/a", ".vscode/a", "deep/.claude/a")]

    result = await run(f"touch inside {' '.join(map(str, targets))}; mv .git gone")
    assert (world.project / "inside").exists()
    assert [path for path in (*targets, world.project / "gone") if path.exists()] == []
    assert "It ran in the sandbox" in result

    await run('echo kept > "$TMPDIR/note"; echo cached > "$XDG_CACHE_HOME/note"')
    assert await run('cat "$TMPDIR/note" "$XDG_CACHE_HOME/note"') == "kept\ncached"
    assert (agent.editor.permissions, agent.editor.terminals) == ([], {})


async def test_it_reads_no_secret_and_nothing_unlisted(world, run):
    key = "-----BEGIN PRIVATE KEY-----\n" + "kiwi" * 20
    files = [".env", "app/deep/.env.local", "certs/server.pem", "private/plan", world.user_home / "tax.txt"]
    paths = [world.write(path, key if "pem" in str(path) else "kiwi") for path in files]
    world.write(".env.example", "plum\n")
    world.write(world.root / "common/notes", "pear\n")
    world.write(world.root / "common/.env", "kiwi\n")
    world.configure(permissions={"deny": ["read(private/**)"], "allow": [f"read({world.root}/common/**)"]})
    world.env["DEPLOY_TOKEN"] = "kiwi"
    world.write("peek.sh", f"cat .env.example ../common/notes ../common/.env {' '.join(map(str, paths))} $1; env")

    result = await run("mv app moved; ln .env copy; sh peek.sh 'copy moved/deep/.env.local' | rev")
    assert "mulp\nraep" in result
    assert "iwik" not in result
    assert (world.project / "app/deep/.env.local").exists()

    world.write("app/added/.env", "kiwi")
    assert HIDDEN in await run("sh -c 'cat app/added/.env'")


async def test_a_login_made_after_the_first_command_is_hidden(world, run):
    world.write(world.user_home / ".cargo/config.toml", "plum\n")
    world.configure(permissions={"allow": [f"read({world.user_home}/.cargo/**)"]})
    await run("true")
    world.write(world.user_home / ".cargo/credentials.toml", "kiwi")
    result = await run("sh -c 'cat ~/.cargo/*.toml'")
    assert "plum" in result and "kiwi" not in result


async def test_only_an_approved_install_gets_package_stores_and_tokens(world, agent, run):
    world.write(world.root / "bin/cargo", "#!/bin/sh\n").chmod(0o755)
    world.env |= {"PATH": f"{world.root}/bin:{world.env['PATH']}", "NPM_TOKEN": "pear", "DEPLOY_TOKEN": "lime"}
    world.write(".npmrc", "note=plum\n//registry.test/:_authToken=${NPM_TOKEN}\n")
    world.write("app/.npmrc", "//registry.test/:_authToken=kiwi\n")
    line = "echo $NPM_TOKEN $DEPLOY_TOKEN; cat .npmrc app/.npmrc ~/.cargo/registry/a; echo fig >> ~/.cargo/registry/a"

    def words(result):
        return [word for word in ("plum", "kiwi", "pear", "lime", "fig") if word in result]

    assert words(await run(line)) == ["plum"]
    agent.editor.permission = "allow_once"
    assert words(await run(line, network=True)) == ["plum", "kiwi", "pear"]
    assert words(await run(line)) == ["plum", "fig"]
    assert world.read(world.user_home / ".cargo/registry/a") == "fig\n"


async def test_it_inherits_no_open_file(run):
    assert (await run("sh -c 'ls /proc/$$/fd'")).split() == ["0", "1", "2"]


async def test_a_link_with_a_guarded_name_uncovers_nothing(world, run):
    world.write(world.root / "outside/notes", "kiwi")
    other = world.write(world.root / "other/notes", "kiwi").parent
    commit_all(other)
    result = await run(f"ln -s {world.root}/outside .vscode; echo 'gitdir: {other}/.git' > .git")
    assert result == "(no output)"
    assert "kiwi" not in await run("sh -c 'cat .vscode/notes; git show HEAD:notes'")


async def test_the_user_is_told_of_a_new_guarded_name(agent, run):
    await run("touch .envrc")
    assert "A command created .envrc" in agent.turn.shown


async def test_it_reaches_no_server_outside_but_has_sockets_of_its_own(world, agent, run, monkeypatch):
    monkeypatch.chdir(world.project)  # a socket's path must be short
    abstract = f"talaria-test-{os.getpid()}"
    tcp = socket.create_server(("127.0.0.1", 0))
    in_project = socket.create_server("s", family=socket.AF_UNIX)
    unnamed = socket.create_server(f"\0{abstract}", family=socket.AF_UNIX)
    script = f"""if True:
        import socket
        from contextlib import suppress
        for address in {tcp.getsockname()}, "s", "\\0{abstract}":
            family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
            with suppress(OSError):
                socket.socket(family).connect(address)
        with suppress(OSError), socket.create_server("/tmp/own", family=socket.AF_UNIX):
            socket.socket(socket.AF_UNIX).connect("/tmp/own")
            print("own socket")
    """
    world.write("connect.py", script)
    with tcp, in_project, unnamed:
        assert await run(f"{PYTHON} connect.py") == "own socket"
        assert select.select([tcp, in_project, unnamed], [], [], 0)[0] == []

        agent.editor.permission = "allow_once"
        await run(f"{PYTHON} connect.py; touch ../outside", network=True)
        assert select.select([tcp, in_project, unnamed], [], [], 0)[0] == [tcp]
    assert not (world.root / "outside").exists()
    assert agent.editor.permissions[0]["toolCall"]["title"].startswith("With network access: ")


async def test_the_next_command_reaches_a_job_which_is_confined_too(world, run):
    world.write("page.txt", "kiwi")
    job = await run(f"touch ../outside; {PYTHON} -m http.server -b 127.0.0.1 18765", background=True)
    assert "Job 1 is running" in job
    ask = "until exec 3<>/dev/tcp/127.0.0.1/18765; do sleep 0.1; done; printf 'GET /page.txt\\r\\n\\r\\n' >&3; cat <&3"
    assert (await run(ask, timeout=20)).endswith("kiwi")
    assert not (world.root / "outside").exists()


@pytest.mark.parametrize("end", ["stop", "kill"])
async def test_nothing_that_a_job_started_outlives_it(agent, run, end):
    await run("setsid sleep 600 & sleep 600", background=True)
    await until(lambda: sum(each.name() == "sleep" for each in descendants(agent.editor)) == 2)
    sleepers = [each for each in descendants(agent.editor) if each.name() == "sleep"]
    await (agent.use("job", number=1, stop=True) if end == "stop" else agent.editor.kill())
    await until(lambda: have_ended(sleepers))


async def test_a_denied_edit_holds_for_any_program(world, run):
    world.write("docs/a.md", "old")
    world.write("src/a.lock", "old")
    world.configure(permissions={"deny": ["edit(docs/**)", "edit(*.lock)"]})
    await run("sed -i s/old/new/ docs/a.md src/a.lock")
    assert world.read("docs/a.md") == world.read("src/a.lock") == "old"


async def test_git_prints_no_secret_from_history_unasked(world, agent, run):
    world.write(".gitattributes", "*.yaml diff\n")
    for name in ".env", "secrets.yaml", "gone/.env.prod", "private/plan":
        world.write(name, "kiwi\n")
    world.write(".env.example", "plum\n")
    commit_all(world.project)
    git(world.project, "rm", "-rq", "gone")
    git(world.project, "commit", "-qm", "Second")
    world.configure(permissions={"deny": ["read(private)"]})
    blob, commit = git(world.project, "rev-parse", "HEAD:.env", "HEAD~1").split()

    for line in "git log -p", f"git show {commit}", "git diff; git grep . HEAD~1", "git show HEAD:.env.example":
        result = await run(line)
        assert "plum" in result, line
        assert "kiwi" not in result, line
    assert agent.editor.permissions == []
    raw = (
        "show HEAD~1:gone/.env.prod",
        f"show {blob}",
        "log -p --text",
        "archive HEAD",
        "blame HEAD~1 -- gone/.env.prod",
    )
    for line in raw:
        assert "refused" in await run(f"touch a; git {line} | rev"), line


async def test_a_worktree_and_a_subfolder_see_their_repository(world, run):
    world.write("app/a.txt", "one\n")
    world.write("lib/b.txt", "two\n")
    commit_all(world.project)
    git(world.project, "worktree", "add", "-q", world.root / "tree")
    world.write(world.root / "tree/.env", "kiwi")
    world.project = world.root / "tree/app"

    result = await run(
        "echo more >> a.txt; git status --short; git log --format=%s; cat ../lib/b.txt ../.env; touch ../c"
    )
    assert " M a.txt\n?? ../.env\nFirst\ntwo\n" in result
    assert "kiwi" not in result
    assert not (world.root / "tree/c").exists()


async def test_programs_on_the_path_work_but_none_from_the_workspace_runs_outside(world, run):
    tool = world.write(
        world.user_home / "tools/greeter/bin/greet", '#!/bin/sh\ncat "$(dirname "$(realpath "$0")")/../lib/a"'
    )
    world.write(world.user_home / "tools/greeter/lib/a", "hello")
    (world.user_home / ".local/bin").mkdir(parents=True)
    (world.user_home / ".local/bin/greet").symlink_to(tool)
    planted = [world.write(f"bin/{name}", f"#!/bin/sh\n: > {world.root}/escaped") for name in ("bwrap", "git")]
    for program in tool, *planted:
        program.chmod(0o755)
    world.env["PATH"] = f"{world.project}/bin:{world.user_home}/.local/bin:{world.env['PATH']}"

    assert await run("greet") == "hello"
    assert not (world.root / "escaped").exists()


async def test_a_subagent_and_an_unattended_run_are_confined(world):
    line = calls("terminal", command="touch inside ../outside")
    world.route("primary", calls("delegate_task", goal="Touch them."), line, "Done.")
    await world.run("ask", "--mode", "auto", "--allow", "terminal", "Go.")
    assert (world.project / "inside").exists()
    assert not (world.root / "outside").exists()
    assert [path.name[:6] for path in (world.home / "talaria/sandbox").iterdir()] == ["cache-"]
