from tests.support import calls


async def test_turns_are_redone_in_order_until_a_new_one_is_taken(world, agent):
    world.write("a", "one")
    for old, new in ("one", "two"), ("two", "three"):
        await agent.use("edit_file", path="a", old_text=old, new_text=new)
    contents = []
    for command in "/undo", "/undo", "/redo", "/redo", "/undo":
        await agent.editor.prompt(command)
        contents.append(world.read("a"))
    assert contents == ["two", "one", "two", "three", "two"]

    await agent.editor.prompt("Afresh.")
    assert agent.model.turns[-1].prompts == ["Go on.", "Afresh."]
    assert "nothing to redo" in (await agent.editor.prompt("/redo")).text


async def test_redo_keeps_what_the_user_wrote_after_the_undo(world, agent):
    await agent.use("write_file", path="a", content="theirs")
    await agent.editor.prompt("/undo")
    world.write("a", "mine")
    assert "`a` has changed since" in (await agent.editor.prompt("/redo")).text
    assert world.read("a") == "mine"


async def test_diff_shows_the_whole_threads_changes_and_not_the_users(world, agent):
    world.write("a", "one\n" + "same\n" * 8)
    world.write("b", "doomed\n")
    await agent.open("allow_all")
    assert "changed no files" in (await agent.editor.prompt("/diff")).text
    await agent.use("edit_file", path="a", old_text="one", new_text="two")
    await agent.steps(calls("terminal", command="rm b"), calls("write_file", path=".env", content="A=hush"))
    world.write("a", world.read("a") + "mine\n")

    shown = (await agent.editor.prompt("/diff")).text
    assert "-one\n+two" in shown and "Deleted `b`" in shown and "Added `.env` (secret)" in shown
    assert "mine" not in shown and "hush" not in shown
    assert "doomed" not in (await agent.editor.prompt("/diff a")).text


async def test_diff_names_a_move_unless_the_file_also_changed(world, agent):
    for name, text in {"same": "kiwi\n", "edited": "plum\n", "empty": ""}.items():
        world.write(f"old/{name}", text)
    await agent.open("allow_all")
    await agent.use("terminal", command="mv old new; echo more >> new/edited")

    shown = (await agent.editor.prompt("/diff")).text
    assert "Moved `old/same` to `new/same`" in shown and "kiwi" not in shown
    assert all(f"Deleted `old/{name}`" in shown and f"Added `new/{name}`" in shown for name in ("edited", "empty"))


async def test_diff_does_not_guess_which_of_two_alike_files_moved(world, agent):
    for name in "a/LICENSE", "b/LICENSE":
        world.write(name, "MIT\n")
    await agent.open("allow_all")
    await agent.use("terminal", command="rm -r a; mv b c")

    shown = (await agent.editor.prompt("/diff")).text
    assert "Moved" not in shown and "Added `c/LICENSE`" in shown
