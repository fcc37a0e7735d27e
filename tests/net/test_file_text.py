"""`File.text`, on files as spreadsheets and editors save them."""

import asyncio

import pytest

from depute import DeputeError, File

TABLES = [
    "name;city;price\r\nJosé;Málaga;12,50 €\r\nZoë;Köln;3,00 €\r\n",
    "navn;by\r\nSøren;Århus\r\nBjørn;Tromsø\r\n",
    "nome,cidade\r\nJoão,São Paulo\r\n",
    "item,price\r\ntea,£3\r\n",
    "café",
    "x,y\n" * 100_000 + "Crème brûlée,5\n",
    "",
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
async def test_a_table_that_declares_no_charset_is_read_as_it_was_saved(encoding):
    for table in TABLES:
        assert await File(table.encode(encoding), "table.csv").text() == table


@pytest.mark.parametrize(
    "text", ["$5;✓\r\nid;µg;---;brûlée;2", "a+b-c +AGE- ~{ x", '<meta charset="cp1252"> é 東京']
)
async def test_valid_utf_8_is_never_taken_for_something_else(text):
    assert await File(text.encode()).text() == text


@pytest.mark.parametrize(
    ("text", "encoding", "parameter"),
    [
        ("Ã©", "cp1252", "charset=windows-1252"),
        ("Łukasz;Łódź", "cp1250", 'header=present; Charset="Windows-1250"'),
        ("Иван;Москва", "cp1251", "charset=windows-1251"),
        ("太郎,東京", "shift_jis", "charset=Shift_JIS"),
        ("a,b", "utf-16-be", "charset=UTF-16BE"),
        ("a,é", "utf-8-sig", "charset=utf-8"),
        ("12,50 €", "cp1252", "charset=iso-8859-1"),
        ("Müller", "utf-8-sig", "charset=windows-1252"),
        ("Müller", "utf-16", "charset=utf-8"),
    ],
)
async def test_a_charset_is_read_as_a_browser_reads_it(text, encoding, parameter):
    assert await File(text.encode(encoding), "a.csv", f"text/csv; {parameter}").text() == text


@pytest.mark.parametrize(
    ("content", "media_type", "cause"),
    [
        (b"caf\xe9!", "text/csv; charset=utf-8", "its charset, 'utf-8'"),
        (b"a", "text/csv; charset=klingon", "its charset, 'klingon'"),
        (rb"\ud800", "text/csv; charset=unicode_escape", "its charset, 'unicode_escape'"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\x01\x02\x81", "", "UTF-8, UTF-16 or Windows-1252"),
    ],
)
async def test_what_is_not_text_is_an_error_that_names_the_file(content, media_type, cause):
    with pytest.raises(DeputeError, match=f"'a.csv' is not text in {cause}"):
        await File(content, "a.csv", media_type).text()


async def test_text_sync_is_for_threads():
    file = File("é".encode("utf-16"))
    assert await asyncio.to_thread(file.text_sync) == "é"
    with pytest.raises(DeputeError, match=r"await file\.text"):
        file.text_sync()
