"""`chat` and `--stream` on a pseudo-terminal."""

import re


async def test_a_stream_shows_each_chunk_before_the_next_exists(depute, gate):
    with depute.terminal("send", "--stream", "go") as terminal:
        await terminal.shows("Progress: Thinking\nArtifact: result\nText:\n  first half, ")
        gate.set()
        await terminal.shows("second half\n\nTask: ")
        assert await terminal.status() == 0
        assert terminal.screen.endswith("State: COMPLETED\n")
        assert "\x1b" not in terminal.screen


async def test_ctrl_c_leaves_a_task_running_and_says_how_to_get_it(depute, gate):
    with depute.terminal("send", "--stream", "go") as terminal:
        await terminal.shows("first half")
        terminal.type("\x03")
        assert await terminal.status() == 130
        (line,) = re.findall("The task goes on: depute (.*)", terminal.screen)
    gate.set()
    assert "first half, second half" in (await depute(*line.split())).out


async def test_a_chat_carries_its_context_and_answers_questions(depute, demo):
    with depute.terminal("chat") as terminal:
        await terminal.shows("Chatting with Demo")
        for prompt, line, reply in [
            ("you> ", "ask", "  What is your name?"),
            ("answer> ", "Ada", "  Hello, Ada!"),
            ("you> ", "fail", "FAILED"),
            ("you> ", "/new", "A new conversation"),
            ("you> ", "report", "depute task download"),
        ]:
            await terminal.shows(prompt)
            terminal.type(f"{line}\n")
            await terminal.shows(reply)
        await terminal.shows("you> ")
        terminal.type("\x04")
        assert await terminal.status() == 0
        screen = terminal.screen
    new, failed, asked = [t["contextId"] for t in (await demo.rpc("ListTasks", {}))["tasks"]]
    assert asked == failed != new
    assert f"Resume: depute chat --context-id {new}" in screen


async def test_ctrl_c_in_a_chat_cancels_the_task_and_the_chat_goes_on(depute, gate):
    with depute.terminal("chat") as terminal:
        await terminal.shows("you> ")
        terminal.type("go\n")
        await terminal.shows("Thinking")
        await terminal.shows("first half")
        terminal.type("\x03")
        await terminal.shows("CANCELED")
        gate.set()
        await terminal.shows("you> ")
        terminal.type("again\n")
        await terminal.shows("first half, second half")


async def test_a_chat_through_a_pipe_is_plain_text(depute, demo):
    done = await depute("chat", stdin=b"ask\r\n\r\nAda\r\n")
    assert (done.status, len(set(done.fields("Task")))) == (0, 1)
    assert "Text:\n  Hello, Ada!\n" in done.out
    assert not re.findall("\x1b|you>", done.out)
