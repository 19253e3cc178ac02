"""One self-contained web page of tables and figures."""

import base64
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from nas.files import write_text
from nas.reporting.plots import Plot
from nas.reporting.tables import Table
from nas.reporting.values import NOT_RUN

Exhibit = Table | Plot


@dataclass(frozen=True)
class Listing:
    """Text to copy, such as a command."""

    text: str


@dataclass(frozen=True)
class Section:
    title: str
    content: Sequence[str | Listing | Exhibit]  # a string is a paragraph


@dataclass(frozen=True)
class Headline:
    value: str
    meaning: str


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    headlines: Sequence[Headline]
    verdict: str  # what the figures on the page are good for
    reasons: Sequence[str]
    sections: Sequence[Section]
    placeholders: Sequence[Exhibit] = ()  # written as files, unless an exhibit has the same name; never on the page

    @property
    def exhibits(self) -> list[Exhibit]:
        return [item for section in self.sections for item in section.content if isinstance(item, Exhibit)]

    def write(self, folder: Path, with_files: Collection[str] | None = None) -> Path:
        """Writes the page, and the files of its exhibits: all of them, or those named."""
        saved = [exhibit for exhibit in self.exhibits if with_files is None or exhibit.name in with_files]
        names = {exhibit.name for exhibit in self.exhibits}
        for exhibit in (*saved, *(placeholder for placeholder in self.placeholders if placeholder.name not in names)):
            exhibit.write(folder / ("tables" if isinstance(exhibit, Table) else "figures"))

        templates = Environment(
            loader=PackageLoader("nas.reporting", "."),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
        templates.filters["kind"] = lambda item: type(item).__name__
        page = folder / "index.html"
        write_text(page, templates.get_template("page.html.j2").render(page=self, saved=saved, not_run=NOT_RUN))
        return page
