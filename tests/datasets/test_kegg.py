import pytest

import metgen as mg

pytest_plugins = ["tests.xena_server"]


def test_sets_are_downloaded_once_as_a_long_net(xena_server, tmp_path):
    (tmp_path / "sets.gmt").write_text("MADE_UP_A\turl\tALB\tTP53\nMADE_UP_B\turl\tALB\n")
    xena_server.folder = tmp_path
    for _ in range(2):
        net = mg.datasets.kegg(url=f"{xena_server.url}/sets.gmt")
        assert net.to_dict("list") == {"source": ["MADE_UP_A"] * 2 + ["MADE_UP_B"], "target": ["ALB", "TP53", "ALB"]}
    assert xena_server.requests == ["sets.gmt"]


def test_a_missing_file_is_named(xena_server):
    with pytest.raises(OSError, match=r"Could not download .*sets\.gmt.*404"):
        mg.datasets.kegg(url=f"{xena_server.url}/sets.gmt")
