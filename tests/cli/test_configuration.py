"""Where options come from, and the files that people write them in."""

import pytest


async def shown(depute, *flags, **env):
    rows = (await depute("config", "show", "-o", "json", *flags, **env)).json
    return {name: (row["value"], row["source"]) for name, row in rows.items()}


async def test_a_flag_beats_a_variable_beats_the_local_file_beats_the_global_one(depute):
    names = ["TENANT", "CONTEXT_ID", "TASK_ID", "EXTENSION"]
    everywhere, local = depute.home / ".config/a2a-cli/.env", depute.folder.parent / ".env"
    everywhere.parent.mkdir(parents=True)
    everywhere.write_text("".join(f"A2ACLI_{name}=global\n" for name in names))
    local.write_text("".join(f"A2ACLI_{name}=local\n" for name in names[:3]))
    rows = await shown(depute, "--tenant", "flag", A2ACLI_TENANT="env", A2ACLI_CONTEXT_ID="env")
    assert rows["tenant"] == ("flag", "flag --tenant")
    assert rows["context-id"] == ("env", "variable A2ACLI_CONTEXT_ID")
    assert rows["task-id"] == ("local", f"A2ACLI_TASK_ID in {local}, line 3")
    assert rows["extension"] == (["global"], f"A2ACLI_EXTENSION in {everywhere}, line 4")
    assert rows["timeout"] == (None, "default")

    (depute.folder / "named").write_text("A2ACLI_TENANT=named")
    rows = await shown(depute, "--config", "named")
    assert (rows["tenant"][0], rows["task-id"][0]) == ("named", "global")


async def test_wait_overrides_a_configured_async(depute):
    rows = await shown(depute, "--wait", A2ACLI_ASYNC="true")
    assert (rows["wait"][0], rows["async"][0]) == (True, False)


async def test_a_file_is_read_as_people_save_it(depute):
    lines = [
        "export A2ACLI_TIMEOUT = '1m30s'  # generous",
        "another program's line",
        'A2ACLI_TRANSPORT="rest, JSONRPC"',
        "A2ACLI_TENANT=",
        "A2ACLI_INSECURE=False",
    ]
    (depute.folder / ".env").write_text("\r\n".join(lines), "utf-8-sig")
    rows = await shown(depute)
    values = [rows[name][0] for name in ("timeout", "transport", "tenant", "insecure")]
    assert values == [90, ["HTTP+JSON", "JSONRPC"], None, False]


@pytest.mark.parametrize(
    ("content", "status", "cause"),
    [
        (b"\n\nA2ACLI_BEARER: hush", 2, "line 3: write A2ACLI_NAME=value"),
        (b"A2ACLI_TIMEOUT=soon", 2, "line 1 must be a time"),
        ("A2ACLI_BEARER=hush".encode("utf-16"), 2, "not UTF-8"),
        ("A2ACLI_BEARER=hush".encode("utf-16-le"), 2, "not UTF-8"),
        (b"A2ACLI_BAERER=hush", 0, "did you mean A2ACLI_BEARER?"),
        (b"A2ACLI_STREAM=true", 0, "is ignored"),
        (b"A2ACLI_BEARER=hush", 0, "chmod it to 600"),
    ],
)
async def test_a_lapse_in_a_file_is_named_with_its_place(depute, content, status, cause):
    (depute.folder / ".env").write_bytes(content)
    (depute.folder / ".env").chmod(0o644)
    done = await depute("config", "show")
    assert done.status == status
    assert cause in done.err
    assert "hush" not in done.out + done.err
