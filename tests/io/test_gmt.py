import pytest

import metgen as mg

PLAIN = "up\thttps://example.org\tA\tB\nlate response\t\tB\tC\tD\n"


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        '# notes\nup\t"an open quote\t A \t"B"\t\t\n\n\t\t\nlate response\tna\tB\tC\tD\tC',
    ],
    ids=["plain", "windows", "untidy"],
)
def test_reads_a_long_net(tmp_path, text):
    path = tmp_path / "sets.gmt"
    path.write_bytes(text.encode())
    net = mg.io.read_gmt(path)
    assert net.to_dict("list") == {"source": ["up"] * 2 + ["late response"] * 3, "target": list("ABBCD")}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"up\tna\tA\ndown,na,B,C\n", "Line 2.*tabs"),
        (b"up\tna\tA\nup\tna\tB\n", "Duplicate gene sets.*'up'"),
        (b"\n", "no gene sets"),
        (PLAIN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_refuses_other_files(tmp_path, content, message):
    path = tmp_path / "sets.gmt"
    path.write_bytes(content)
    with pytest.raises(ValueError, match=message):
        mg.io.read_gmt(path)


def test_hallmark_ships():
    sets = mg.datasets.hallmark().groupby("source")["target"].agg(set)
    assert len(sets) == 50
    assert sets.map(len).between(30, 200).all()
    assert {"VEGFA", "SLC2A1"} <= sets["HALLMARK_HYPOXIA"]
