"""--print svg."""

import itertools
import re
from xml.etree import ElementTree

import pytest

from support import ads

SVG = "{http://www.w3.org/2000/svg}"
CHAR_WIDTH = 7.83  # of DejaVu Sans Mono at 13 px, the widest of the usual monospaced fonts


@pytest.fixture
def draw(reporter):
    def run(*source):
        """The picture's words, once its elements and its layout are checked."""
        root = ElementTree.fromstring(reporter(*source, "--print", "svg").stdout)
        assert {e.tag.removeprefix(SVG) for e in root.iter()} == {"svg", "title", "rect", "text"}
        assert not any(re.search("href|^on", name) for e in root.iter() for name in e.attrib)
        _, background, *elements = root
        width, height = float(root.get("width")), float(root.get("height"))
        assert box_of(background) == (0, 0, width, height)
        boxes = [box_of(element) for element in elements]
        assert all(right <= width and bottom <= height for _, _, right, bottom in boxes)
        assert not any(overlap(*pair) for pair in itertools.combinations(boxes, 2))
        assert root.find(f"{SVG}title").text.startswith("Pool bnl-scdf at 20")
        return " ".join(" ".join(root.itertext()).split())

    return run


def box_of(element):
    """Left, top, right and bottom."""
    x, y, width, height = (float(element.get(n, 0)) for n in ("x", "y", "width", "height"))
    if element.text:
        return x, y - 13, x + CHAR_WIDTH * len(element.text), y + 4
    return x, y, x + width, y + height


def overlap(a, b):
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def test_it_has_the_words_of_the_text_view(reporter, draw, dump):
    words = draw(*dump)
    assert "In use 40.0% of 10 cores" in words and "7 jobs wait because" in words
    assert "cores claimed 40.0% 4" in words
    assert "No estimate: its schedd has reported too few jobs that ended" in words


def test_names_stay_text(reporter, draw):
    names = ["</text><script>", "]]>&amp;", "zürich\x1b\U0001f600"]
    words = draw(
        "--ads", reporter.save([ads.slot(f"s{n}", CloudSite=s) for n, s in enumerate(names)])
    )
    assert names[0] in words and names[1] in words and "zürich\\x1b\\U0001f600" in words
    assert "not claimed" in words  # the legend


def test_one_colour_has_one_meaning(reporter):
    pool = [
        *ads.machine("a.test", 8, [{}] * 6),
        ads.slot(State="Owner"),
        ads.group("g", 2, "byquota"),
    ]
    pool += [ads.schedd("s1", 6, 9), ads.schedd("s2", idle=1, CurbMatchmaking=True)]
    pool += [ads.submitter("g.u@x", 6, 9, at="s1"), ads.submitter("u@x", idle=1, at="s2")]
    root = ElementTree.fromstring(reporter("--ads", reporter.save(pool), "--print", "svg").stdout)
    colours = {}
    for label, box in zip(root, root[1:]):
        if label.get("x") == "20" and box.get("x") == "252":
            colours[label.text] = box.get("fill")
    for box, name in zip(root, root[1:]):
        if box.get("width") == "13":  # in a legend
            assert colours.setdefault(name.text, box.get("fill")) == box.get("fill")
    meanings = [
        ("running", "claimed", "cores claimed", "memory claimed"),
        ("idle", "not matched", "schedd limit"),
        ("not claimed", "cores available"),
        ("over quota",),
        ("cores unavailable",),
    ]
    used = [{colours[name] for name in names} for names in meanings]
    assert list(map(len, used)) == [1] * 5 and len(set().union(*used)) == 5


def test_a_failed_reading_says_why(draw, closed_address):
    assert "connection refused" in draw("--collector", closed_address)


def test_an_empty_pool_says_so(draw, start_collector):
    assert "no slots are advertised" in draw("--collector", start_collector().address)


def test_the_worst_case_stays_in_its_columns(reporter, draw):
    words = draw("--ads", reporter.save(ads.as_json(ads.hostile_pool("W", 100))), "--detail")
    assert "WWWW~" in words and "CPU efficiency by wall time" in words
    assert re.findall(r"and (\d+) more", words) == ["88"] * 4 and "waiti~" not in words
