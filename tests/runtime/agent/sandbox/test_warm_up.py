"""The sandbox is set up before a command needs it, but only where one is likely."""

import asyncio
import shutil

import pytest

from runtime.features.coding.warm_up import DELAY_SECONDS
from tests.support import until
from tests.support.sandbox import commit_all, fake_bubblewrap, needs_sandbox, warmed_up

pytestmark = needs_sandbox


@pytest.fixture
def repository(world):
    world.write("app/main.py", "")
    world.write(".gitignore", "*.log\n")
    commit_all(world.project)


async def test_a_thread_that_opens_in_auto_needs_no_prompt(world, repository):
    world.configure(permissions={"mode": "auto"})
    world.route("primary")
    editor = await world.editor()
    await editor.new_session()
    await warmed_up(world)


async def test_a_secret_made_after_the_switch_to_auto_is_hidden(world, agent, repository):
    await agent.open("auto", permission="reject_once")
    await warmed_up(world)

    world.write("app/.env", "kiwi")
    assert "hidden by Talaria's sandbox" in await agent.use("terminal", command="sh -c 'cat app/.env'")


async def test_a_sandbox_that_is_mended_before_the_first_command_is_used(world, agent, repository):
    tried = world.root / "tried"
    fake_bubblewrap(world, f'mkdir "{tried}" 2>/dev/null && exit 1; exec "{shutil.which("bwrap")}" "$@"')
    await agent.open("auto", permission="reject_once")
    await until(tried.exists)

    assert not await agent.asks("terminal", command="touch new")


async def test_in_ask_it_begins_with_the_first_prompt(world, agent, repository):
    await agent.open("ask")
    await agent.editor.prompt("Hello.")
    await warmed_up(world)


@pytest.mark.parametrize(("mode", "top"), [("ask", None), ("ask", "root"), ("allow_all", "project")])
async def test_nothing_is_searched_in_allow_all_or_outside_a_project(world, agent, mode, top):
    world.write("a", "")
    if top:
        (getattr(world, top) / ".git").mkdir()
    await agent.open(mode)
    await agent.editor.prompt("Hello.")
    await asyncio.sleep(5 * DELAY_SECONDS)
    assert not (world.home / "talaria/sandbox").exists()
