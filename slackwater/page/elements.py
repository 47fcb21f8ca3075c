"""The page is built as a tree, so that no text can become markup."""

from xml.etree.ElementTree import Element

from basics.printable import printable


def element(tag: str, *content: Element | str, style_class: str = "", **attributes: str) -> Element:
    """Text comes before the children, wherever it is given."""
    if style_class:
        attributes["class"] = style_class
    made = Element(tag, {k.replace("_", "-"): printable(v) for k, v in attributes.items()})
    made.text = printable("".join(each for each in content if isinstance(each, str)))
    made.extend([each for each in content if not isinstance(each, str)])
    return made
