"""Opens an SBML file with libSBML: well formed, free of packages that we lack, and with its submodels flattened."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import libsbml

from problems.sbml.xml_check import check_xml

_DRAWING = ("layout", "render", "groups")
_UNDERSTOOD = ("comp", "l3v2extendedmath", *_DRAWING)
# Faults of published files that cannot change their mathematics.
_HARMLESS = {
    *range(10401, 10405),  # annotations
    *range(10801, 10806),  # notes
    libsbml.InvalidMetaidSyntax,
    libsbml.InvalidSBOTermSyntax,
    libsbml.InvalidUnitIdSyntax,
    libsbml.EmptyListElement,
    libsbml.EmptyListInReaction,
    libsbml.EmptyListInKineticLaw,
    libsbml.EmptyListOfUnits,
    libsbml.MissingXMLEncoding,
    libsbml.BadXMLDecl,
    libsbml.NotUTF8,
}
_ABOUT_DRAWING = re.compile(rf"package '?({'|'.join(_DRAWING)})", re.IGNORECASE)


def read_document(path: Path) -> Any:
    """A document with one flat model. Its elements live only as long as it does."""
    document = _open(path)
    if document.getModel() is None:
        raise ValueError("the file has no model")
    composition = document.getModel().getPlugin("comp")
    if composition is not None and composition.getNumSubmodels():
        _check_external_files(document, path, {path.resolve()})
        _flatten(document, path)
    return document


def _open(path: Path) -> Any:
    check_xml(path)
    document = libsbml.readSBMLFromFile(str(path))
    if document.getLevel() == 1:
        raise ValueError("SBML Level 1 is not supported; convert the file to Level 2 or 3")
    _check_packages(document)
    _raise_first_error(document)
    return document


def _check_packages(document: Any) -> None:
    for i in range(document.getNumPlugins()):
        name = document.getPlugin(i).getPackageName()
        if name not in _UNDERSTOOD and document.getPackageRequired(name):
            raise ValueError(f"the SBML package {name!r} is not supported, and the file requires it")
    model = document.getModel()
    constraints = None if model is None else model.getPlugin("fbc")
    if constraints is not None:
        reactions = model.getListOfReactions()
        if constraints.getNumObjectives() or not all(reaction.isSetKineticLaw() for reaction in reactions):
            raise ValueError(f"flux balance (the package 'fbc') is not supported, and model {model.getId()!r} uses it")


def _raise_first_error(document: Any) -> None:
    for i in range(document.getNumErrors()):
        error = document.getError(i)
        if error.getSeverity() < libsbml.LIBSBML_SEV_ERROR or error.getErrorId() in _HARMLESS:
            continue
        # A general rule comes first, and the particulars after its reference.
        particulars = re.split(r"\nReference:.*\n", error.getMessage())[-1].strip()
        if error.getPackage() not in _DRAWING and not _ABOUT_DRAWING.search(particulars):
            raise ValueError(f"line {error.getLine()}: {error.getShortMessage()}. {' '.join(particulars.split())}")


def _check_external_files(document: Any, path: Path, seen: set[Path]) -> None:
    plugin = document.getPlugin("comp")
    for definition in () if plugin is None else plugin.getListOfExternalModelDefinitions():
        source = definition.getSource()
        place = f"the external model definition {definition.getId()!r} names {source!r}"
        address = urlsplit(source)
        if address.scheme not in ("", "file") or address.netloc:
            raise ValueError(f"{place}, but only local files are read; download it and give its path")
        file = (path.parent / unquote(address.path)).resolve()
        if not file.is_file():
            raise ValueError(f"{place}, but {file} is not a file")
        if file not in seen:
            seen.add(file)
            try:
                _check_external_files(_open(file), file, seen)
            except ValueError as error:
                raise ValueError(f"{place}: {error}") from None


def _flatten(document: Any, path: Path) -> None:
    options = libsbml.ConversionProperties()
    options.addOption("flatten comp", True)
    options.addOption("basePath", str(path.parent))
    options.addOption("stripPackages", ",".join(_DRAWING))
    for check in (libsbml.LIBSBML_CAT_UNITS_CONSISTENCY, libsbml.LIBSBML_CAT_MODELING_PRACTICE):
        document.setConsistencyChecks(check, False)
    if document.convert(options) != libsbml.LIBSBML_OPERATION_SUCCESS:
        _raise_first_error(document)
        raise ValueError("libSBML cannot flatten its submodels")
