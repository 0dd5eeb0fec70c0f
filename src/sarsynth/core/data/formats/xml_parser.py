"""Parsing of untrusted XML, and access to the values in it."""

from pathlib import Path

from lxml import etree

type Element = etree._Element


def parse_xml(path: Path) -> Element:
    """Return the root element of the file at `path`, decoded as its XML declaration states.

    Tags are converted to lower case and lose their namespace, since tools differ in both.

    Raises:
        ValueError: The file is not well-formed, or declares entities.
    """
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    try:
        root = etree.fromstring(path.read_bytes(), parser)
    except etree.XMLSyntaxError as error:
        raise ValueError(f"not well-formed XML: {error.msg}") from None
    # An unresolved entity would silently truncate the text around it.
    if (dtd := root.getroottree().docinfo.internalDTD) is not None and dtd.entities():
        raise ValueError(
            "declares XML entities, which are not expanded; replace them by their text"
        )
    for element in root.iter(etree.Element):
        tag = str(element.tag)
        if not tag.islower() or tag.startswith("{"):
            element.tag = tag.rpartition("}")[2].lower()
    return root


def get_text(element: Element, path: str) -> str:
    """Return the stripped text of the child at `path`, or "" if there is no such child."""
    return (element.findtext(path) or "").strip()


def read_flag(element: Element, path: str) -> bool:
    """Return whether the child at `path` holds `1` or `true`."""
    return get_text(element, path).lower() in ("1", "true")


def read_numbers(element: Element, *paths: str) -> list[float]:
    """Return the numbers in the children at `paths`. Raises ValueError if one has none."""
    return [parse_number(element.findtext(path), f"<{path}>") for path in paths]


def read_size(element: Element, width_path: str, height_path: str) -> tuple[float, float]:
    """Return the (width, height) in two optional children, with 0 for a missing one."""
    width, height = (
        parse_number(get_text(element, path) or "0", f"<{path}>")
        for path in (width_path, height_path)
    )
    return width, height


def parse_number(text: str | None, name: str) -> float:
    """Return `text`, the value of the element or attribute `name`. Raises ValueError otherwise."""
    if text is None or not text.strip():
        raise ValueError(f"{name} is missing")
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{name} is {text!r:.40}; expected a number such as 12.5") from None
