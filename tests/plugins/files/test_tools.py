import re

import pytest

SMALL = {"max_chars": 200}


async def test_a_listing_shows_subfolders_but_no_hidden_names(call, put):
    assert await call("list_files") == "The folder is empty."
    for name in ("b.md", "a/c.md", ".env", ".git/config"):
        put(name, "x")
    assert await call("list_files") == "a/\na/c.md\nb.md"
    assert await call("list_files", path="a") == "a/c.md"


async def test_a_long_listing_keeps_the_nearest_names(call, put):
    for name in ("z.md", *(f"a/{n}.md" for n in range(100))):
        put(name, "x")
    listing = await call("list_files", SMALL)
    assert "z.md\n[There is more" in listing
    assert len(listing) < 300


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
async def test_text_is_read_however_it_was_saved(call, put, encoding):
    put("a.txt", "Menu\r\nCafé: 3 €\r\n".encode(encoding))
    assert await call("read_file", path="a.txt") == "Menu\nCafé: 3 €\n"
    assert await call("search_files", query="CAFÉ") == "a.txt:2: Café: 3 €"


async def test_pages_add_up_to_the_file(call, put):
    text = "".join(f"line {n}\n" for n in range(100))
    put("a.txt", text)
    pages, line = [], 1
    while line:
        page, _, note = (await call("read_file", SMALL, path="a.txt", start_line=line)).partition("[")
        pages.append(page)
        line = note and int(re.search(r"start_line=(\d+)", note)[1])
    assert "".join(pages) == text
    assert max(map(len, pages)) <= 200
    assert await call("read_file", path="a.txt", start_line=101) == "Error: The file ends at line 100."


async def test_one_huge_line_is_cut_but_searched_whole(call, put):
    put("a.json", "ß" * (2**17 - 3) + "needle" + "y" * 500_000 + "\nlast")
    reply = await call("read_file", SMALL, path="a.json")
    assert len(reply) < 400
    assert "start_line=2" in reply
    assert await call("read_file", path="a.json", start_line=2) == "last"
    assert re.fullmatch(
        r"a\.json:1: \.\.\.ß{1,200}needley{1,400}\.\.\.", await call("search_files", query="needle")
    )


@pytest.mark.parametrize("content", [b"\x89PNG\r\n\x1a\n\0\0word", b"%PDF-1.7 word", bytes(range(1, 256))])
async def test_a_binary_file_gets_a_short_reply(call, put, content):
    put("a.bin", content)
    assert f"binary file of {len(content)} bytes" in await call("read_file", path="a.bin")
    assert (await call("search_files", query="word")).startswith("No matches")


async def test_a_wrong_path_tells_the_model_what_to_do(call):
    assert "No such file or folder. Use list_files" in await call("read_file", path="none.txt")
    assert "a folder, not a file" in await call("read_file", path=".")


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("WITHIN 30", "policy.md:5: A refund is paid within 30 days."),
        ("How many days until refunds are paid?", "policy.md:5: A refund is paid within 30 days."),
        ("what is the wifi password", "office/wifi.txt:2: The password is tulip."),
        ("shipping", "policy.md:1: # Shipping\npolicy.md:3: Parcels take 3 days (c++ .*)."),
        ("c++ .*", "policy.md:3: "),
        ("office", "office/wifi.txt:1: Network: guest"),
        ("(z+)+$", "No matches"),
        (" ", "Error: Give a few words"),
    ],
)
async def test_search_puts_the_best_line_first(call, put, query, first):
    put("policy.md", "# Shipping\n\nParcels take 3 days (c++ .*).\n\nA refund is paid within 30 days.\n")
    put("office/wifi.txt", "Network: guest\nThe password is tulip.\n")
    put("door.txt", "The password is rose.\n")
    assert (await call("search_files", query=query)).startswith(first)


async def test_search_says_when_there_is_more(call, put):
    put("a.txt", "word\n" * 50)
    reply = await call("search_files", {"max_matches": 2}, query="word")
    assert reply.startswith("a.txt:1: word\na.txt:2: word\n[More lines match")


async def test_writing_makes_folders_and_keeps_a_file_s_mode(call, root):
    assert await call("write_file", path="a/b.txt", content="one") == "Wrote 3 bytes."
    (root / "a/b.txt").chmod(0o660)
    await call("write_file", path="a/b.txt", content="é\r\n")
    assert {file.name: file.read_bytes() for file in (root / "a").iterdir()} == {"b.txt": "é\r\n".encode()}
    assert (root / "a/b.txt").stat().st_mode & 0o777 == 0o660


@pytest.mark.parametrize(
    ("content", "mode", "said"),
    [("x" * 11, 0o644, "over 10"), ("\ud800", 0o644, "Unicode"), ("x", 0o444, "read-only")],
)
async def test_a_refused_write_leaves_the_file_whole(call, put, root, content, mode, said):
    put("a.txt", "old")
    (root / "a.txt").chmod(mode)
    assert said in await call("write_file", {"max_write_bytes": 10}, path="a.txt", content=content)
    assert [file.read_text() for file in root.iterdir()] == ["old"]


@pytest.mark.parametrize(("first", "encoding"), [("one", "cp1252"), ("one", "utf-8"), ("\ufffd", "utf-8")])
async def test_an_accent_far_into_a_file_is_read_in_its_encoding(call, put, first, encoding):
    put("a.txt", (first + "\nplain line here" * 600 + "\nCafé: 3 €\n").encode(encoding))
    assert "Café: 3 €" in str(await call("read_file", path="a.txt", start_line=602))
