"""A first pass over a file, for faults on which libSBML would crash, or read a wrong number without a word."""

from __future__ import annotations

import re
from pathlib import Path
from xml.parsers import expat

MOST_DEPTH = 2000  # libSBML recurses into elements
_WHOLE = re.compile(r"[+-]?[0-9]+(\.0*)?")
_DECIMAL = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|nan)", re.IGNORECASE)
_FORMS = {"integer": (_WHOLE,), "real": (_DECIMAL,), "rational": (_WHOLE, _WHOLE), "e-notation": (_DECIMAL, _WHOLE)}


def check_xml(path: Path) -> None:
    parser, checker = expat.ParserCreate(), _Checker()
    parser.StartElementHandler, parser.EndElementHandler = checker.enter, checker.leave
    parser.CharacterDataHandler, parser.EntityDeclHandler = checker.text, _refuse_entity
    with path.open("rb") as file:
        try:
            parser.ParseFile(file)
        except (expat.ExpatError, LookupError) as error:
            raise ValueError(f"malformed XML: {error}") from None
        except ValueError as error:
            raise ValueError(f"line {parser.CurrentLineNumber}: {error}") from None


class _Checker:
    def __init__(self) -> None:
        self.open: list[str] = []
        self.number: dict[str, str] | None = None  # the attributes of the <cn> that is being read
        self.digits = ""

    def enter(self, qualified: str, attributes: dict[str, str]) -> None:
        name = qualified.rpartition(":")[2]
        if not self.open and name != "sbml":
            raise ValueError(f"the outermost element is <{name}>, not <sbml>")
        if len(self.open) >= MOST_DEPTH:
            raise ValueError(f"<{name}> is nested more than {MOST_DEPTH} deep")
        if name == "cn" and "annotation" not in self.open and "notes" not in self.open:
            self.number, self.digits = attributes, ""
        self.text(" ")  # for <sep/>
        self.open.append(name)

    def text(self, text: str) -> None:
        if self.number is not None:
            self.digits += text

    def leave(self, _: str) -> None:
        if self.open.pop() != "cn" or self.number is None:
            return
        kind, parts = self.number.get("type", "real"), self.digits.split()
        forms = _FORMS.get(kind, ())
        if self.number.get("base", "10") != "10":
            raise ValueError("<cn> must be in base 10")
        if len(parts) != len(forms) or not all(map(re.fullmatch, forms, parts)):
            raise ValueError(f"<cn> holds {' '.join(parts)[:40]!r}, which is no number of the type {kind!r}")
        self.number = None


def _refuse_entity(name: str, *_: object) -> None:
    raise ValueError(f"XML entities are not supported, and it declares {name!r}")
