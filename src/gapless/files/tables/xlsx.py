"""The parts of an .xlsx or .xlsm archive, and the changes that a fill makes to the small ones."""

import io
import posixpath
import zipfile
from pathlib import Path
from typing import Any
from xml.dom import minidom

from gapless.data import checks
from gapless.wording import free_name

_TYPES = "[Content_Types].xml"
_SHEETML = "application/vnd.openxmlformats-officedocument.spreadsheetml"
_WITH_MACROS = "application/vnd.ms-excel.sheet.macroEnabled.main+xml"
_RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_PACKAGE = "http://schemas.openxmlformats.org/package/2006"
_DUBLIN_CORE = "http://purl.org/dc/elements/1.1/"
_FILLED_COLOUR = "FF0B63B6"
# Numbers of built-in formats.
TEXT_FORMAT, DATE_FORMAT, MOMENT_FORMAT = 49, 14, 22
_PLAIN_STYLES = (
    '<styleSheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main">'
    "<fonts><font/></fonts><fills><fill/></fills><borders><border/></borders><cellXfs><xf/></cellXfs>"
    "</styleSheet>"
)
# The order that the standard gives the children of a font, and those of a workbook after `calcPr`.
_FONT = "b i strike condense extend outline shadow u vertAlign sz color name family charset scheme"
_AFTER_CALCULATION = (
    "oleSize customWorkbookViews pivotCaches smartTagPr smartTagTypes webPublishing "
    "fileRecoveryPr webPublishObjects extLst"
)


def _all(parent: Any, name: str) -> list[Any]:
    return list(parent.getElementsByTagNameNS("*", name))


def _add(parent: Any, tag: str, before: Any = None, **attributes: str) -> Any:
    name = f"{parent.prefix}:{tag}" if parent.prefix else tag
    child = parent.ownerDocument.createElementNS(parent.namespaceURI, name)
    for key, value in attributes.items():
        child.setAttribute(key, value)
    return parent.insertBefore(child, before)


class Package:
    """A part keeps its bytes unless it is set, or its tree is changed."""

    def __init__(self, source: Path | io.BytesIO) -> None:
        with zipfile.ZipFile(source) as archive:
            size = sum(member.file_size for member in archive.infolist())
            checks.fits_in_memory(f"Reading {source}", 10 * size)
            self.parts = {name: archive.read(name) for name in archive.namelist()}
        self._trees: dict[str, Any] = {}
        self._book = self._targets("", "/officeDocument")[0]
        self._formats: dict[tuple[int, bool, int | None], int] = {}

    def _tree(self, name: str, change: bool = True) -> Any:
        tree = self._trees.get(name) or minidom.parseString(self.parts[name])
        if change:
            self._trees[name] = tree
        return tree.documentElement

    @staticmethod
    def _relations(part: str) -> str:
        return posixpath.join(posixpath.dirname(part), "_rels", posixpath.basename(part) + ".rels")

    def _targets(self, part: str, kind: str = "", key: str = "") -> list[str]:
        """The parts to which this one has a relation of some kind, or of some identifier."""
        return [
            posixpath.normpath(
                posixpath.join("/", posixpath.dirname(part), link.getAttribute("Target"))
            ).lstrip("/")
            for link in _all(self._tree(self._relations(part), False), "Relationship")
            if link.getAttribute("Type").endswith(kind) and key in ("", link.getAttribute("Id"))
        ]

    def _link(self, owner: str, name: str, data: bytes, relation: str, content: str) -> str:
        """Add a part, and return the identifier of its relation."""
        self.parts[name] = data
        _add(self._tree(_TYPES), "Override", PartName=f"/{name}", ContentType=content)
        links = self._tree(self._relations(owner))
        key = free_name({link.getAttribute("Id") for link in _all(links, "Relationship")}, "rId")
        target = posixpath.relpath(name, posixpath.dirname(owner) or ".")
        _add(links, "Relationship", Id=key, Type=relation, Target=target)
        return key

    def sheet(self, title: str) -> str:
        """The name of its part."""
        entry = next(
            s
            for s in _all(self._tree(self._book, False), "sheet")
            if s.getAttribute("name") == title
        )
        key = next(value for (_, name), value in entry.attributes.itemsNS() if name == "id")
        return self._targets(self._book, key=key)[0]

    def add_sheet(self, wanted: str, xml: bytes) -> str:
        """Returns its title, which no other has."""
        sheets = _all(self._tree(self._book), "sheet")
        title = free_name({sheet.getAttribute("name").lower() for sheet in sheets}, wanted)
        stem = free_name(
            {name.removesuffix(".xml") for name in self.parts}, f"xl/worksheets/{title}"
        )
        key = self._link(
            self._book, f"{stem}.xml", xml, f"{_RELATIONS}/worksheet", f"{_SHEETML}.worksheet+xml"
        )
        number = 1 + max(int(sheet.getAttribute("sheetId")) for sheet in sheets)
        entry = _add(sheets[0].parentNode, "sheet", name=title, sheetId=str(number))
        entry.setAttribute(
            "xmlns:r", next(uri for uri, name in sheets[0].attributes.keysNS() if name == "id")
        )
        entry.setAttribute("r:id", key)
        return title

    @property
    def has_macros(self) -> bool:
        return any(
            "vbaproject" in name.lower() or "macrosheet" in name.lower() for name in self.parts
        )

    @property
    def refers_to_cells(self) -> bool:
        """Whether anything but the sheets' own tags holds a cell's address."""
        has_formulas = any(
            b"<f>" in xml or b"<f " in xml or b":f>" in xml for xml in self.parts.values()
        )
        names = _all(self._tree(self._book, False), "definedName")
        return has_formulas or bool(names) or any("pivot" in name for name in self.parts)

    @property
    def counts_from_1904(self) -> bool:
        settings = _all(self._tree(self._book, False), "workbookPr")
        return any(part.getAttribute("date1904") in ("1", "true") for part in settings)

    def set_kind(self, suffix: str) -> None:
        """Excel refuses a workbook whose declared type is not that of its ending."""
        wanted = _WITH_MACROS if suffix == ".xlsm" else f"{_SHEETML}.sheet.main+xml"
        for entry in _all(self._tree(_TYPES), "Override"):
            if entry.getAttribute("PartName") == f"/{self._book}":
                entry.setAttribute("ContentType", wanted)

    def recalculate_on_opening(self) -> None:
        """The stored results of formulas are those from before the fill."""
        book = self._tree(self._book)
        later = [node for node in book.childNodes if node.localName in _AFTER_CALCULATION.split()]
        settings = _all(book, "calcPr") or [_add(book, "calcPr", next(iter(later), None))]
        settings[0].setAttribute("fullCalcOnLoad", "1")

    def describe(self, lines: list[str]) -> None:
        """Add to the workbook's description."""
        if not self._targets("", "/core-properties"):
            empty = f'<cp:coreProperties xmlns:cp="{_PACKAGE}/metadata/core-properties"/>'.encode()
            relation = f"{_PACKAGE}/relationships/metadata/core-properties"
            self._link(
                "",
                "docProps/core.xml",
                empty,
                relation,
                "application/vnd.openxmlformats-package.core-properties+xml",
            )
        root = self._tree(self._targets("", "/core-properties")[0])
        if not (found := _all(root, "description")):
            found = [
                root.appendChild(root.ownerDocument.createElementNS(_DUBLIN_CORE, "dc:description"))
            ]
            found[0].setAttribute("xmlns:dc", _DUBLIN_CORE)
        text = "\n" * found[0].hasChildNodes() + "\n".join(lines)
        text = "".join(char if char >= " " or char in "\t\n" else "\ufffd" for char in text)
        found[0].appendChild(root.ownerDocument.createTextNode(text))

    def style(self, like: int, is_filled: bool, number_format: int | None = None) -> int:
        """The number of a cell format like another, but blue and italic, or with another format."""
        if (key := (like, is_filled, number_format)) in self._formats:
            return self._formats[key]
        if not self._targets(self._book, "/styles"):
            self._link(
                self._book,
                "xl/styles.xml",
                _PLAIN_STYLES.encode(),
                f"{_RELATIONS}/styles",
                f"{_SHEETML}.styles+xml",
            )
        root = self._tree(self._targets(self._book, "/styles")[0])
        formats, fonts = _all(root, "cellXfs")[0], _all(root, "fonts")[0]
        new = formats.appendChild(_all(formats, "xf")[like].cloneNode(True))
        if number_format is not None or new.getAttribute("numFmtId") == str(TEXT_FORMAT):
            new.setAttribute("numFmtId", str(number_format or 0))
            new.setAttribute("applyNumberFormat", "1")
        if is_filled:
            font = fonts.appendChild(
                _all(fonts, "font")[int(new.getAttribute("fontId") or 0)].cloneNode(True)
            )
            for old in (*_all(font, "i"), *_all(font, "color")):
                font.removeChild(old)
            _add(font, "i"), _add(font, "color", rgb=_FILLED_COLOUR)
            for tag in _FONT.split():
                for child in _all(font, tag):
                    font.appendChild(child)
            fonts.setAttribute("count", str(count := len(_all(fonts, "font"))))
            new.setAttribute("fontId", str(count - 1))
            new.setAttribute("applyFont", "1")
        formats.setAttribute("count", str(count := len(_all(formats, "xf"))))
        return self._formats.setdefault(key, count - 1)

    def save(self, path: Path) -> None:
        parts = self.parts | {name: tree.toxml("UTF-8") for name, tree in self._trees.items()}
        with (
            path.open("wb") as file,
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=2) as archive,
        ):
            for name, data in parts.items():
                archive.writestr(name, data)
