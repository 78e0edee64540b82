"""Tables of text as they appear in a terminal, in Jupyter and in LaTeX. Every cell stays plain text."""

import html
import math
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

WIDTH = 100
"""Columns of a terminal."""

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", '"': r"\textquotedbl{}", "\n": " "}
    # After a line break, LaTeX would read these as its options.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
    | {"±": r"$\pm$", "Δ": r"$\Delta$", "χ": r"$\chi$", "²": "$^2$", "Λ": r"$\Lambda$", "Ω": r"$\Omega$"}
)


def with_error(value: float, error: float) -> str:
    """A number, rounded to the second digit of its error."""
    if math.isnan(value):
        return ""
    if not (math.isfinite(value) and 0 < error < math.inf):
        return f"{value:.5g}" + (" ± inf" if error == math.inf else "")
    place = math.floor(math.log10(error)) - 1
    size = max(abs(value), error)
    if 1e-4 <= size < 1e6 and place >= -7:
        return f"{value:z.{max(-place, 0)}f} ± {error:.{max(-place, 0)}f}"
    digits = min(max(math.floor(math.log10(size)) - place + 1, 2), 7)
    return f"{value:.{digits}g} ± {error:.1e}"


@dataclass(frozen=True)
class TextTable:
    """A header and rows; the first column names the row."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        """Aligned columns, carried on in further blocks where they would not fit a terminal."""
        columns = [_padded(cells) for cells in zip(self.header, *self.rows, strict=True)]
        blocks = [columns[0]]
        for column in columns[1:]:
            if len(blocks[-1][0]) + 2 + len(column[0]) > WIDTH:
                blocks.append(columns[0])
            blocks[-1] = [f"{line}  {cell}" for line, cell in zip(blocks[-1], column, strict=True)]
        return "\n\n".join("\n".join(line.rstrip() for line in block) for block in blocks)

    def html(self) -> str:
        """A table element."""
        head = "".join(f"<th>{_html(cell)}</th>" for cell in self.header)
        body = "".join(
            f"<tr><th>{_html(name)}</th>{''.join(f'<td>{_html(cell)}</td>' for cell in cells)}</tr>"
            for name, *cells in self.rows
        )
        return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"

    def latex(self) -> str:
        """A tabular environment that needs no package."""
        head, *body = (" & ".join(map(_latex, row)) + r" \\" for row in (self.header, *self.rows))
        begin = r"\begin{tabular}{l" + "r" * (len(self.header) - 1) + "}"
        return "\n".join([begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def as_text(parts: Sequence[TextTable | str]) -> str:
    """Tables and sentences for a terminal."""
    return "\n\n".join(textwrap.fill(part, WIDTH) if isinstance(part, str) else part.text() for part in parts)


def as_html(parts: Sequence[TextTable | str]) -> str:
    """Tables and sentences for Jupyter."""
    inner = "".join(f"<p>{_html(part)}</p>" if isinstance(part, str) else part.html() for part in parts)
    # The classes keep MathJax off names that hold dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{inner}</div>'


def _padded(cells: Sequence[str]) -> list[str]:
    half = WIDTH // 4 - 2
    cells = ["".join(c if c.isprintable() else " " for c in cell) for cell in cells]
    cells = [cell if len(cell) <= 2 * half + 1 else f"{cell[:half]}…{cell[-half:]}" for cell in cells]
    width = max(map(len, cells))
    numeric = all(re.fullmatch(r"([-\d.e+± ]|inf)*", cell) for cell in cells[1:])
    return [cell.rjust(width) if numeric else cell.ljust(width) for cell in cells]


def _html(text: str) -> str:
    # JupyterLab finds mathematics within one text node, so a dollar sign gets a node of its own.
    return html.escape(text).replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")


def _latex(cell: str) -> str:
    number = r"-?\d+(\.\d+)?(e[-+]\d+)?"
    if not re.fullmatch(f"{number}( ± {number})?", cell):
        return cell.translate(_LATEX)
    powers = re.sub(r"e([-+]\d+)", lambda match: rf" \times 10^{{{int(match[1])}}}", cell)
    return "$" + powers.replace("±", r"\pm") + "$"
