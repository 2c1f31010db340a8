"""Showing objects: their `_repr_*_` forms, and matplotlib's figures.

Text goes into the records. An image or a document goes into /workspace/out, so that it leaves as
any other file does.
"""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable
from typing import Any

from . import records

OUT = "/workspace/out"
METHODS = {
    "_repr_html_": "text/html",
    "_repr_markdown_": "text/markdown",
    "_repr_latex_": "text/latex",
    "_repr_json_": "application/json",
    "_repr_javascript_": "application/javascript",
    "_repr_svg_": "image/svg+xml",
    "_repr_png_": "image/png",
    "_repr_jpeg_": "image/jpeg",
    "_repr_pdf_": "application/pdf",
}
EXTENSIONS = {
    "image/png": "png",
    "image/jpeg": "jpg",
    "image/gif": "gif",
    "image/webp": "webp",
    "image/svg+xml": "svg",
    "application/pdf": "pdf",
}

drawn: list[Any] = []  # the figures that this cell has shown, which its end need not show again


def complain(what: str, error: Exception) -> None:
    print(f"cannot display {what}: {type(error).__name__}: {error}", file=sys.stderr)


def draw(figure: Any) -> bytes:
    drawn.append(figure)
    image = io.BytesIO()
    figure.savefig(image, format="png", bbox_inches="tight")
    return image.getvalue()


def ask(value: object, method: str, **arguments: object) -> Any:
    """None if it has no such form. The class is asked, since a proxy would claim any name."""
    if not callable(getattr(type(value), method, None)):
        return None
    try:
        answer = getattr(value, method)(**arguments)
    except NotImplementedError:
        return None
    except Exception as error:
        complain(f"{type(value).__name__}.{method}", error)
        return None
    return answer[0] if isinstance(answer, tuple) and len(answer) == 2 else answer


def describe(value: object) -> dict[str, Any]:
    """Its forms by media type, as IPython would find them."""
    forms: dict[str, Any] = {}
    bundle = ask(value, "_repr_mimebundle_", include=None, exclude=None)
    if isinstance(bundle, dict):
        forms.update(bundle)
    for method, media_type in METHODS.items():
        if media_type not in forms:
            forms[media_type] = ask(value, method)
    if isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ())):
        forms["image/png"] = draw(value)
    if "text/plain" not in forms:
        forms["text/plain"] = repr(value)
    return forms


def save(media_type: str, content: bytes | str) -> str:
    if isinstance(content, str):
        from binascii import a2b_base64

        content = content.encode() if media_type == "image/svg+xml" else a2b_base64(content)
    # Random, so that several jobs or forks can share one --out.
    name = f"display-{os.urandom(4).hex()}.{EXTENSIONS[media_type]}"
    with open(os.path.join(OUT, name), "xb") as file:
        file.write(content)
    return name


def encode(media_type: str, content: Any) -> tuple[bytes, str]:
    if media_type in EXTENSIONS:
        return records.PATH, save(media_type, content)
    if isinstance(content, str):
        return records.TEXT, content
    import json

    return records.TEXT, json.dumps(content, default=str)


def publish(forms: dict[str, Any], kind: bytes = records.DISPLAY) -> None:
    if not records.stream.is_open():
        print(forms.get("text/plain", ""))
        return
    found = []
    for media_type in sorted(forms, key=lambda name: name != "text/plain"):
        try:
            if forms[media_type] is not None:
                found += [(records.TYPE, media_type), encode(media_type, forms[media_type])]
        except Exception as error:
            complain(media_type, error)
    records.stream.write((kind, ""), *found, (records.SHOWN, ""))


def display(*values: object, raw: bool = False, **_: object) -> None:
    """Shows each value among the cell's results. With `raw`, each is a dict by media type."""
    for value in values:
        publish(value if raw and isinstance(value, dict) else describe(value))


def show_figures(*_: object, **__: object) -> None:
    """Shows pyplot's figures and closes them, as a notebook does. It stands in for plt.show."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    for number in pyplot.get_fignums() if pyplot else ():
        assert pyplot
        figure = pyplot.figure(number)
        try:
            if not any(figure is other for other in drawn) and len(figure.get_children()) > 1:
                display(figure)
        finally:
            pyplot.close(figure)
    drawn.clear()


def close_figures() -> None:
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")
    drawn.clear()


ADAPTERS: dict[str, Callable[[Any], object]] = {
    "matplotlib.pyplot": lambda pyplot: setattr(pyplot, "show", show_figures),
    # A notebook's default. At a prompt, pandas hides the columns that a terminal has no room for.
    "pandas": lambda pandas: pandas.set_option("display.max_columns", 20),
}


class Adapter:
    """In sys.meta_path, adapts a library once it has been imported. A backend of our own would do
    for matplotlib, but not for the many programs that choose Agg and then call plt.show."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in ADAPTERS:
            return None
        from importlib.machinery import PathFinder, SourceFileLoader

        class Loader(SourceFileLoader):
            def exec_module(self, module: Any) -> None:
                super().exec_module(module)
                try:
                    ADAPTERS[name](module)
                except Exception as error:
                    complain(f"the objects of {name}", error)

        spec = PathFinder.find_spec(name, path, target)
        if not spec or not spec.origin or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = Loader(name, spec.origin)
        return spec
