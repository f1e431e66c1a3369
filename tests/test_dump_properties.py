"""The dump reader gives back what was written, and never takes a cut file for a whole one."""

import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pool_reporter
from support import ads
from support.daemons import bindings

# -long has no way to write a line break in a string, or a backslash before a quote.
LETTERS = st.characters(exclude_categories=["Cs"], exclude_characters="\r\n\0\\")
VALUES = st.one_of(st.integers(-(2**53), 2**53), st.booleans(), st.text(LETTERS))
NAMES = st.text("ab_1", max_size=4).map("A{}".format)
ADS = st.lists(
    st.dictionaries(NAMES, VALUES).map(lambda ad: {"MyType": "Machine", **ad}),
    min_size=1,
    max_size=5,
)
WRITERS = st.sampled_from([ads.as_long, ads.as_json, lambda pool: ads.as_json(pool, indent=None)])
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
HEADINGS = st.sampled_from(["", "\n\n", "$ condor_status -any\n", "# note\n", "-- Schedd: a=b\n"])


def read_back(content):
    with tempfile.NamedTemporaryFile() as saved:
        saved.write(content)
        saved.flush()
        with pool_reporter.open_bytes(saved.name) as file:
            return list(pool_reporter.saved_ads(file, pool_reporter.Gap()))


@settings(max_examples=150)
@given(ADS, WRITERS, HEADINGS, st.sampled_from(["\n", "\r\n", "\r"]), ENCODINGS)
def test_what_was_written_is_read(pool, write, heading, line_end, encoding):
    found = read_back((heading + write(pool)).replace("\n", line_end).encode(encoding))
    assert len(found) == len(pool)
    for written, read in zip(pool, found):
        assert repr(written) == repr({name: read.as_written(name.upper()) for name in written})


@settings(max_examples=150)
@given(ADS, WRITERS | st.just(ads.as_xml), st.data())
def test_a_file_cut_in_mid_line_is_refused(pool, write, data):
    content = write(pool).encode().rstrip()
    ends = [end for end in range(1, len(content)) if content[end - 1] != ord("\n")]
    with pytest.raises(pool_reporter.UsageError):
        read_back(content[: data.draw(st.sampled_from(ends))])


@settings(max_examples=200)
@given(ADS, st.sampled_from([ads.as_json, ads.as_xml]), st.sampled_from([b"", b"\n"]), st.data())
def test_a_list_cut_short_is_refused_though_another_follows(pool, write, between, data):
    whole = write(pool).encode()
    cut = whole[: data.draw(st.integers(6, len(whole.rstrip()) - 1))]
    with pytest.raises(pool_reporter.UsageError):
        read_back(cut + between + whole)


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*'[]{},:=#" \n\\A1\0\xff', "MyType", "\n\n", "[{"])).map("".join))
def test_any_other_text_is_read_or_refused(text):
    try:
        found = read_back(text.encode("latin-1"))
    except pool_reporter.UsageError as error:
        assert str(error)
    else:
        assert len(found) <= text.count("=") + text.count("{")


@settings(max_examples=100)
@given(
    st.lists(st.sampled_from(["A", "b", "2", "0.5", "undefined", "Missing"]), min_size=1),
    st.sampled_from(["+", "*", "?:"]),
)
def test_an_expression_has_the_value_that_the_bindings_give_it(terms, operator):
    text = f"A = B + 1\nB = 3\nCpus = {f' {operator} '.join(terms[:8])}\n"
    (saved,) = read_back(text.encode())
    expected = bindings()[1].parseOne(text).eval("Cpus")
    assert saved.evaluate("Cpus") == (
        None if expected is bindings()[1].Value.Undefined else expected
    )
