"""An xlsx file as the zip of XML parts that it is, so that one sheet can change and the rest stay byte for byte.

A library that loads and saves the whole workbook would drop the other sheets' pictures and calculated values.
"""

from __future__ import annotations

import html
import io
import posixpath
import re
import shutil
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, BinaryIO
from xml.dom import minidom

from flowline.io.errors import DataError
from flowline.io.excel.formulas import reaches_below, readers_of, words_in

MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
_OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_PACKAGE = "http://schemas.openxmlformats.org/package/2006"
_MEDIA = "application/vnd.openxmlformats-officedocument.spreadsheetml"
_TYPES = "[Content_Types].xml"
_FORMULA = re.compile(rb"<(?:\w+:)?f(?: [^>]*)?>([^<]+)")
_NEW_STYLES = (
    f'<styleSheet xmlns="{MAIN}"><fonts><font><sz val="11"/><name val="Calibri"/></font></fonts>'
    '<fills><fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill></fills>'
    "<borders><border/></borders><cellStyleXfs><xf/></cellStyleXfs><cellXfs><xf/></cellXfs>"
    '<cellStyles><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>'
)
_NEW_WORKBOOK = {
    _TYPES: f'<Types xmlns="{_PACKAGE}/content-types">'
    '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
    '<Default Extension="xml" ContentType="application/xml"/>'
    f'<Override PartName="/xl/workbook.xml" ContentType="{_MEDIA}.sheet.main+xml"/></Types>',
    "_rels/.rels": f'<Relationships xmlns="{_PACKAGE}/relationships">'
    f'<Relationship Id="rId1" Type="{_OFFICE}/officeDocument" Target="xl/workbook.xml"/></Relationships>',
    "xl/workbook.xml": f'<workbook xmlns="{MAIN}"><sheets/></workbook>',
    "xl/_rels/workbook.xml.rels": f'<Relationships xmlns="{_PACKAGE}/relationships"/>',
}


def _all(parent: Any, tag: str) -> list[Any]:
    return list(parent.getElementsByTagNameNS("*", tag))


def _add(parent: Any, tag: str, *, first: bool = False, **attributes: Any) -> Any:
    qualified = f"{parent.prefix}:{tag}" if parent.prefix else tag
    element = parent.ownerDocument.createElementNS(parent.namespaceURI, qualified)
    for name, value in attributes.items():
        element.setAttribute(name, str(value))
    parent.insertBefore(element, parent.firstChild if first else None)
    if parent.hasAttribute("count"):
        parent.setAttribute("count", str(len(_all(parent, tag))))
    return element


def _text(element: Any) -> str:
    return "".join(node.nodeValue or "" for node in element.childNodes)


def _outdated(part: str) -> str:
    return f" The formulas in {part} read cells that have changed. "


def _links_part(part: str) -> str:
    folder, name = posixpath.split(part)
    return posixpath.join(folder, "_rels", f"{name}.rels")


class Package:
    def __init__(self, contents: bytes) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(contents)) if contents else None
        self._names = self._archive.namelist() if self._archive else list(_NEW_WORKBOOK)
        self._parsed: dict[str, Any] = {} if contents else {n: minidom.parseString(x) for n, x in _NEW_WORKBOOK.items()}
        self._dropped: set[str] = set()
        self._workbook = next(iter(self._linked("", "officeDocument").values()))

    def read(self, part: str, size: int = -1) -> bytes:
        if self._archive is None:
            raise KeyError(part)
        with self._archive.open(part) as file:
            return file.read(size)

    def _xml(self, part: str) -> Any:
        if part not in self._parsed:
            self._parsed[part] = minidom.parseString(self.read(part))
        return self._parsed[part].documentElement

    def _linked(self, source: str, kind: str) -> dict[str, str]:
        """Return the parts of one kind that `source` refers to, by the ids of the references."""
        start = posixpath.join("/", posixpath.dirname(source))
        return {
            link.getAttribute("Id"): posixpath.normpath(posixpath.join(start, link.getAttribute("Target"))).lstrip("/")
            for link in _all(self._xml(_links_part(source)), "Relationship")
            if link.getAttribute("Type").endswith(f"/{kind}")
        }

    def _add_part(self, kind: str) -> tuple[str, str]:
        links = self._xml(_links_part(self._workbook))
        taken = {*self._names, *(link.getAttribute("Id") for link in _all(links, "Relationship"))}
        stem = posixpath.join(posixpath.dirname(self._workbook), "worksheets/sheet" if kind == "worksheet" else kind)
        numbers = [*([""] if kind == "styles" else []), *range(1, len(taken) + 2)]
        part = next(name for number in numbers if (name := f"{stem}{number}.xml") not in taken)
        link = next(name for number in range(1, len(taken) + 2) if (name := f"rId{number}") not in taken)
        target = posixpath.relpath(part, posixpath.dirname(self._workbook) or ".")
        _add(links, "Relationship", Id=link, Type=f"{_OFFICE}/{kind}", Target=target)
        _add(self._xml(_TYPES), "Override", PartName=f"/{part}", ContentType=f"{_MEDIA}.{kind}+xml")
        self._names.append(part)
        return link, part

    @property
    def is_transitional(self) -> bool:
        """Whether this is the usual xlsx, rather than "Strict Open XML"."""
        return bool(self._xml(self._workbook).namespaceURI == MAIN)

    @property
    def counts_from_1904(self) -> bool:
        return any(e.getAttribute("date1904") in ("1", "true") for e in _all(self._xml(self._workbook), "workbookPr"))

    def sheet_part(self, name: str) -> str:
        sheet = next(e for e in _all(self._xml(self._workbook), "sheet") if e.getAttribute("name") == name)
        link = next(value for (_, local), value in sheet.attributes.itemsNS() if local == "id")
        if (part := self._linked(self._workbook, "worksheet").get(link)) is None:
            raise DataError(f"The sheet {name!r} is not a worksheet.")
        return part

    def add_sheet(self, name: str) -> str:
        link, part = self._add_part("worksheet")
        sheets = _all(self._xml(self._workbook), "sheets")[0]
        number = max((int(sheet.getAttribute("sheetId")) for sheet in _all(sheets, "sheet")), default=0) + 1
        attributes: dict[str, Any] = {"name": name, "sheetId": number, "xmlns:r": _OFFICE, "r:id": link}
        _add(sheets, "sheet", **attributes)
        return part

    def clear_sheet(self, part: str) -> None:
        """Forget what belonged to a sheet's old cells, such as its comments and its place in the calculation order."""
        self._dropped.add(_links_part(part))
        stale, links = self.outdated_notes(part), _all(self._xml(_links_part(self._workbook)), "Relationship")
        for link, chain in self._linked(self._workbook, "calcChain").items():
            self._dropped.add(chain)
            stale += [e for e in links if e.getAttribute("Id") == link]
            stale += [e for e in _all(self._xml(_TYPES), "Override") if e.getAttribute("PartName") == f"/{chain}"]
        for node in stale:
            node.parentNode.removeChild(node)

    def outdate_readers_of(self, name: str, kept_rows: int = 0) -> None:
        """Note the sheets whose formulas may read this one's rows below `kept_rows`. Recalculating drops the notes."""
        root, changed = self._xml(self._workbook), f"{name.lower()}!"
        mentions: dict[str, set[str]] = defaultdict(set)
        for defined in _all(root, "definedName"):
            mentions[defined.getAttribute("name").lower()] |= words_in(_text(defined))
        parts, own_tables = {}, set()
        for sheet in (e.getAttribute("name") for e in _all(root, "sheet")):
            with suppress(DataError, KeyError):  # A chart has no cells, and a sheet may have no links.
                parts[key := f"{sheet.lower()}!"] = part = self.sheet_part(sheet)
                if key != changed or kept_rows:
                    mentions[key] = words_in(html.unescape(b" ".join(_FORMULA.findall(self.read(part))).decode()))
                for table in self._linked(part, "table").values():
                    mentions[title := self._xml(table).getAttribute("displayName").lower()] = {key}
                    own_tables |= {title} if key == changed else set()
        if any(part.endswith("vbaProject.bin") for part in self._names):  # Any function may be a macro.
            mentions |= {key: {changed} for key in parts if any(word[-1] == "(" for word in mentions[key])}
        mentions[changed] -= own_tables  # Its own tables do not grow with it.
        if reaches_below(mentions[changed], kept_rows):
            mentions[changed].add(changed)
        for key in sorted(readers_of(changed, mentions) & parts.keys()):
            if not self.outdated_notes(parts[key]):
                root.appendChild(root.ownerDocument.createComment(_outdated(parts[key])))

    @property
    def was_never_calculated(self) -> bool:
        """Whether a library wrote the workbook. XlsxWriter gives every formula the value 0."""
        settings = _all(self._xml(self._workbook), "calcPr")
        return any((e.getAttribute("calcId"), e.getAttribute("fullCalcOnLoad")) == ("124519", "1") for e in settings)

    def outdated_notes(self, part: str) -> list[Any]:
        return [node for node in self._xml(self._workbook).childNodes if node.nodeValue == _outdated(part)]

    def style(self, number_format: str) -> int:
        """Return the number of a plain cell style with this format, adding it if there is none."""
        if not (parts := list(self._linked(self._workbook, "styles").values())):
            parts = [self._add_part("styles")[1]]
            self._parsed[parts[0]] = minidom.parseString(_NEW_STYLES)
        root = self._xml(parts[0])
        formats = next(iter(_all(root, "numFmts")), None) or _add(root, "numFmts", first=True, count=0)
        codes = {e.getAttribute("formatCode"): int(e.getAttribute("numFmtId")) for e in _all(formats, "numFmt")}
        if number_format not in codes:
            # Numbers up to 163 are Excel's own.
            codes[number_format] = max([163, *(int(e.getAttribute("numFmtId")) for e in _all(root, "numFmt"))]) + 1
            _add(formats, "numFmt", numFmtId=codes[number_format], formatCode=number_format)
        wanted = {"numFmtId": str(codes[number_format]), "fontId": "0", "fillId": "0", "borderId": "0", "xfId": "0"}
        styles = _all(cell_styles := _all(root, "cellXfs")[0], "xf")
        for number, style in enumerate(styles):
            if all(style.getAttribute(name) == value for name, value in wanted.items()):
                return number
        _add(cell_styles, "xf", applyNumberFormat=1, **wanted)  # type: ignore[arg-type]
        return len(styles)

    def write(self, file: BinaryIO, part: str, contents: Iterable[bytes]) -> None:
        """Write the workbook, with these contents for one sheet."""
        for settings in _all(self._xml(self._workbook), "calcPr"):
            settings.setAttribute("fullCalcOnLoad", "1")  # Formulas elsewhere may read the new cells.
        buffer = io.BytesIO()  # A zip file is written with seeks, which a compressed file does not allow.
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
            for name in self._names:
                if name in self._dropped:
                    continue
                with archive.open(name, "w") as member:
                    if name == part:
                        member.writelines(contents)
                    elif name in self._parsed:
                        member.write(self._parsed[name].toxml("UTF-8", standalone=True))
                    elif self._archive:
                        with self._archive.open(name) as original:
                            shutil.copyfileobj(original, member)
        file.write(buffer.getbuffer())
