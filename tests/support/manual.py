"""Writes the parts of the manual that come from the program."""

import re

import pool_reporter

FIGURE_TABLES = r"(<!-- figures: (.*) -->\n)(?:\|.*\n)*"


def is_part(kind):
    return hasattr(kind, "__total__")


def table_rows(part, path="", labels=(), keys=None):
    """Keys that are declared alike share a row, as do the rows below them."""
    figures = [figure for figure in pool_reporter.figures_in(part) if not keys or figure[0] in keys]
    alike = pool_reporter.grouped(
        figures, lambda f: (f[1], f[2].label) if f[2].label or is_part(f[1]) else f[0]
    )
    for declared in alike.values():
        _, kind, figure = declared[0]
        names = ", ".join(key for key, _, _ in declared)
        key = path + (f"{{{names}}}" if len(declared) > 1 else names)
        all_labels = [*labels, *filter(None, [figure.label, figure.by])]
        metric = figure.metric + (f"{{{','.join(all_labels)}}}" if all_labels else "")
        if meaning := "; ".join(dict.fromkeys(f.meaning for _, _, f in declared)):
            shown = "" if part is pool_reporter.DerivedMetrics else f"`{key}`"
            yield f"| {shown} | {meaning} | {f'`{metric}`' if figure.metric else ''} |\n"
        if is_part(kind) and kind is not pool_reporter.Reading:
            yield from table_rows(kind, key + ("[]." if figure.cap else "."), all_labels)


def with_figure_tables(page):
    """Fill in the table below each marker, which names a part of the record and perhaps keys."""

    def table(match):
        part, *keys = match[2].split()
        rows = table_rows(getattr(pool_reporter, part), keys=keys)
        return match[1] + "| Key | Meaning | Metric |\n|---|---|---|\n" + "".join(rows)

    return re.sub(FIGURE_TABLES, table, page.read_text())
