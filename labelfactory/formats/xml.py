"""What the XML formats share."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element


def number(element: Element, name: str, default: float | None = None) -> float:
    """From an attribute or a child. A tool that follows its machine's language may write a decimal comma."""
    text = (element.get(name) or element.findtext(name) or "").strip()
    if not text and default is not None:
        return default
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"the {name} of a <{element.tag}> is {text[:40]!r}, where a number should be") from None


def child(parent: Element | None, tag: str, **children: object) -> Element:
    element = Element(tag) if parent is None else ElementTree.SubElement(parent, tag)
    for name, value in children.items():
        ElementTree.SubElement(element, name).text = str(value)
    return element


def as_text(root: Element) -> str:
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"
